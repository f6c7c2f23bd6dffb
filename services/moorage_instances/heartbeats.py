"""What a heartbeat changes."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy.orm import lazyload

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest, HeartbeatResponse
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.gathering import Gatherer
from moorage_chassis.service import Chassis
from moorage_chassis.vault import Vault
from moorage_instances import removal, store, topics
from moorage_instances.hardware import within_reason
from moorage_instances.policy import Policy
from moorage_instances.renting import orders
from moorage_instances.tables import INSTANCES, Instance, Phase

MAX_PROBLEM = 300

# A host has a row for each block and GPU that is in use, and few heartbeats need those.
_HEARD = store.BY_ID.options(lazyload(Instance.holdings))


class Beat(NamedTuple):
    instance_id: str
    request: HeartbeatRequest


Beats = Gatherer[Beat, HeartbeatResponse | None]
"""There is no reply for an instance that does not exist."""


def gatherer(chassis: Chassis, policy: Policy) -> Beats:
    def write(tx: Transaction, beats: Sequence[Beat]) -> list[HeartbeatResponse | None]:
        known = {each.id: each for each in tx.session.scalars(_HEARD, {"ids": [beat.instance_id for beat in beats]})}
        return [_answer(tx, chassis.vault, known[key], beat) if key in known else None for key, beat in beats]

    return Gatherer(chassis.db, write, policy.heartbeat_interval)


def _answer(tx: Transaction, vault: Vault, instance: Instance, beat: HeartbeatRequest) -> HeartbeatResponse:
    if instance.status == InstanceStatus.terminated:
        return HeartbeatResponse(retire=True)
    if beat.retired:
        removal.start(tx, instance, force=True)
        removal.finish(tx, instance, "Cleaned and removed")
        return HeartbeatResponse(retire=True)
    record(tx, instance, beat)
    retire = removal.may_retire(instance) and not instance.machine
    return HeartbeatResponse(env=store.env_of(instance.fleet, vault), retire=retire)


def record(tx: Transaction, instance: Instance, beat: HeartbeatRequest) -> None:
    instance.seen_at = tx.now
    if instance.status == InstanceStatus.pending:
        INSTANCES.move(tx, instance, InstanceStatus.idle, "Ready")
    if instance.contact > Contact.reachable:
        journal.note(tx, instance, "Its agent is heard again")
    hardware = within_reason(beat.hardware)
    known = {gpu.id: gpu.problem for gpu in instance.hardware.gpus} if instance.hardware else {}
    for number, gpu in enumerate(hardware.gpus):
        if gpu.problem != known.get(gpu.id, ""):
            journal.note(tx, instance, f"GPU {number} {gpu.problem[:MAX_PROBLEM] or 'works again'}")
    news = Contact.reachable, hardware, beat.setup if beat.HasField("setup") else None, ""
    if (instance.contact, instance.hardware, instance.setup, instance.problem) != news:
        instance.contact, instance.hardware, instance.setup, instance.problem = news
        store.publish(tx, instance, topics.MEMBERSHIP)
    if instance.machine:
        _record_rented(tx, instance, beat)


def _record_rented(tx: Transaction, instance: Instance, beat: HeartbeatRequest) -> None:
    machine = instance.rented
    machine.woken = False
    if beat.interrupted and not machine.interrupted:
        machine.interrupted = True
        if instance.order_id and not instance.holdings:
            orders.fail_try(tx, instance, f"`{instance.name}` was taken back before it was used")
        removal.start(tx, instance, force=False, why="Its provider is taking it back")
    if instance.status == InstanceStatus.provisioning and machine.phase == Phase.MADE and machine.private_ip:
        orders.note_phase(tx, instance, "Ready")
        INSTANCES.move(tx, instance, InstanceStatus.idle, "Ready")
        machine.idle_since = tx.now
        store.publish(tx, instance)
        store.touch_orders(tx, instance.project)
    if machine.owes != beat.owes:
        machine.owes = beat.owes
        if instance.removal_at:
            store.publish(tx, instance)
