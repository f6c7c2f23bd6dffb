"""What a heartbeat changes."""

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_instances import removal, store, topics
from moorage_instances.hardware import within_reason
from moorage_instances.renting import orders
from moorage_instances.tables import INSTANCES, Instance, Phase

MAX_PROBLEM = 300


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
