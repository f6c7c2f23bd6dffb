"""Rows as messages."""

from collections.abc import Sequence

from moorage.api.instances.v1 import fleets_pb2 as pb
from moorage.api.instances.v1 import renting_pb2
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus, OrderStatus
from moorage.wire.backends import LOCAL
from moorage.wire.times import timestamp
from moorage_chassis.vault import Vault
from moorage_instances import addresses, blocks, store
from moorage_instances.tables import Fleet, Instance, Order

LOOPBACK = "127.0.0.1"

CONTACT_MESSAGES = {
    Contact.unreachable: "Its agent has missed its heartbeats",
    Contact.lost: "Its agent has been silent for so long that its jobs were given up",
}


def fleet_message(fleet: Fleet, members: Sequence[Instance] = ()) -> pb.Fleet:
    message = pb.Fleet(
        id=fleet.id,
        name=fleet.name,
        project=fleet.project,
        status=fleet.status,
        spec=fleet.spec,
        instances=map(instance_message, members),
        made_for_run=fleet.rents and not fleet.grows,
        problem=fleet.problem,
    )
    message.spec.hosts.extend(member.ssh for member in members if member.ssh and not member.removal_at)
    return message


def order_message(order: Order) -> renting_pb2.Order:
    return renting_pb2.Order(
        id=order.id,
        status=order.status,
        status_message=order.message,
        steps=order.trail.steps,
        instance_ids=order.trail.instance_ids if order.status == OrderStatus.ready else (),
        released=order.released,
        on_hand=order.spec.on_hand,
        silent_machines=order.trail.silent_machines,
        over_limit=order.status == OrderStatus.waiting and order.trail.over_limit,
    )


def internal_message(instance: Instance, vault: Vault) -> pb.Instance:
    message = instance_message(instance)
    message.env.update(store.env_of(instance.fleet, vault))
    return message


def instance_message(instance: Instance) -> pb.Instance:
    spec, local, address = instance.fleet.spec, instance.backend == LOCAL, internal_ip_of(instance)
    leaving = instance.status in (InstanceStatus.terminating, InstanceStatus.terminated)
    message = pb.Instance(
        id=instance.id,
        name=instance.name,
        project=instance.project,
        fleet=instance.fleet.name,
        status=instance.status,
        contact=instance.contact,
        status_message=instance.message if leaving else CONTACT_MESSAGES.get(instance.contact, instance.message),
        hardware=instance.hardware,
        blocks=block_count_of(instance),
        allocations=_allocations(instance),
        admins_only=local,
        seen_time=timestamp(instance.seen_at),
        revision=instance.revision,
        backend=instance.backend,
        hostnames=dict.fromkeys(filter(None, (instance.hostname, address))),
        drained=instance.drained or bool(instance.caution),
        caution=instance.caution,
        problem=instance.problem,
        cluster=spec.cluster,
        internal_ip=address,
        rules=spec.rules,
        setup=instance.setup,
        order_id=instance.order_id or "",
        price=instance.price,
    )
    if machine := instance.machine:
        message.rental.CopyFrom(machine.rental)
        message.machine_id, message.interrupted = machine.machine_id, machine.interrupted
        message.problem = machine.problem or instance.problem
        if machine.asleep and not leaving:
            message.status_message = "It has shut down, and is being started to hand over its jobs' results"
        sold = machine.rental.offer.gpu  # a run must fit what was rented for it, whatever a driver calls the GPUs
        for gpu in message.hardware.gpus if len(message.hardware.gpus) == sold.count else ():
            gpu.name, gpu.memory = sold.name, sold.memory
    return message


def block_count_of(instance: Instance) -> int:
    """Jobs keep their shares, so a busy host is not divided anew. The local one's blocks only count its jobs."""
    if instance.holdings and instance.backend != LOCAL:
        return instance.held_blocks
    return blocks.block_count(instance.blocks, instance.hardware, local=instance.backend == LOCAL)


def internal_ip_of(instance: Instance) -> str:
    if instance.backend == LOCAL:
        return LOOPBACK
    return addresses.internal_ip(
        instance.hardware.addresses if instance.hardware else (),
        given=instance.ssh.internal_ip if instance.ssh else instance.machine.private_ip if instance.machine else "",
        network=instance.fleet.spec.network,
        hostname=instance.hostname,
    )


def _allocations(instance: Instance) -> list[pb.Allocation]:
    allocations: dict[str, pb.Allocation] = {}
    for holding in instance.holdings:
        allocation = allocations.setdefault(holding.attempt_id, pb.Allocation(attempt_id=holding.attempt_id))
        if holding.kind == blocks.BLOCK:
            allocation.blocks.append(int(holding.unit))
        else:
            allocation.gpu_ids.append(holding.unit)
    return list(allocations.values())
