"""What a fleet and an order agree on, and whether a machine still meets its fleet's terms."""

from datetime import timedelta
from typing import Any

from moorage.api.common.v1.resources_pb2 import Resources
from moorage.api.instances.v1.renting_pb2 import OrderSpec, Rental
from moorage.api.instances.v1.spec_pb2 import FleetSpec, Renting, RuntimePolicy
from moorage.api.instances.v1.workload_pb2 import Workload
from moorage.api.offers.v1.offers_pb2 import Capability, Offer, OfferFilter
from moorage.wire.fleet_rules import most_of
from moorage.wire.messages import copy_of
from moorage.wire.renting import Clash, excluding_key, overlap, rule_against, span_of, with_defaults

IDLE_FOR_FLEET = timedelta(days=3)
IDLE_FOR_RUN = timedelta(minutes=5)


def groups_by_rank(order: OrderSpec) -> list[int]:
    return [index for index, group in enumerate(order.groups) for _ in range(group.count)]


def filters_for(order: OrderSpec, fleet: FleetSpec) -> list[OfferFilter] | str:
    """One for each group of the order, or else a phrase about the fleet."""
    nodes, renting = len(groups_by_rank(order)), fleet.renting
    if order.run and (rule := rule_against(order.needs, fleet.rules)):
        return f"is one {rule}"
    if nodes > 1 and not fleet.cluster:
        return "lacks `placement: cluster`"
    if nodes > most_of(renting):
        return f"has a `nodes` of at most {renting.max}"
    capabilities = {*order.capabilities, *[Capability.CAPABILITY_MULTI_NODE] * fleet.cluster}
    is_host = fleet.blocks != 1 or fleet.rules.users or fleet.rules.runtime == RuntimePolicy.RUNTIME_POLICY_PROCESS
    if is_host or not order.HasField("workload"):
        capabilities.add(Capability.CAPABILITY_WHOLE_MACHINES)
    try:
        venue = overlap(renting.venue, order.venue)
        wanted = [overlap(renting.resources, _as_share(group.resources, fleet)) for group in order.groups]
    except Clash as clash:
        return f"and the run disagree on `{clash}`"
    division: dict[str, Any] = {"blocks": fleet.blocks} if fleet.blocks else {"auto_blocks": True}
    return [
        with_defaults(OfferFilter(resources=each, venue=venue, capabilities=sorted(capabilities), **division))
        for each in wanted
    ]


def workload_for(order: OrderSpec, fleet: FleetSpec, rank: int, offer: Offer) -> Workload:
    workload, group = copy_of(order.workload), order.groups[groups_by_rank(order)[rank]]
    workload.own_entrypoint, own = group.own_entrypoint, group.resources
    workload.shm_size = max(own.shm_size, fleet.renting.resources.shm_size)
    workload.disk = max(own.disk.min, fleet.renting.resources.disk.min)
    place = rank, offer.backend, offer.region  # a cluster is one zone
    near = {each.path: each for each in reversed(order.workload.disks) if (each.rank, each.backend, each.zone) == place}
    workload.ClearField("disks")
    workload.disks.extend(near[path] for path in sorted(near))
    if fleet.rules.forbid_host_mounts:  # a run that cannot do without them never gets here
        workload.ClearField("host_mounts")
    return workload


def mismatch(renting: Renting, rental: Rental) -> str:
    """The key of the fleet that would now rule the machine out."""
    offer, wanted, has = rental.offer, renting.resources, Resources()
    has.cpu.arch, gpu = offer.arch, offer.gpu
    exact: list[tuple[Any, float]] = [
        (has.cpu.count, offer.cpus),
        (has.memory, offer.memory),
        (has.gpu.count, gpu.count),
    ]
    if gpu.count:
        has.gpu.vendor, has.gpu.names[:] = gpu.vendor, [gpu.name]
        exact += [(has.gpu.memory, gpu.memory), (has.gpu.total_memory, gpu.memory * gpu.count)]
    for bounds, value in exact:
        bounds.min = bounds.max = value
    has.disk.max = rental.disk
    try:
        overlap(wanted, has)
    except Clash:
        return "resources"
    least, own = wanted.gpu.compute_capability, gpu.compute_capability
    if gpu.count and (own.major, own.minor) < (least.major, least.minor):
        return "resources"
    return excluding_key(renting.venue, offer.backend, rental)


def idle_limit(renting: Renting, rental: Rental) -> timedelta:
    said = [span for span in map(span_of, (renting.idle_duration, rental.idle_duration)) if span is not None]
    return min(said, default=IDLE_FOR_RUN if rental.HasField("idle_duration") else IDLE_FOR_FLEET)


def _as_share(resources: Resources, fleet: FleetSpec) -> Resources:
    """On a divided machine a run's upper bounds limit its share, and not the machine."""
    if fleet.blocks == 1:
        return resources
    share = copy_of(resources)
    for bounds in (share.cpu.count, share.memory, share.gpu.count, share.gpu.total_memory):
        if bounds.HasField("max"):
            bounds.ClearField("max")
    return share
