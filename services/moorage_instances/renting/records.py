"""Writes down what a provider has said of a machine."""

from datetime import timedelta

from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.units import capitalized
from moorage_chassis.db.database import Transaction
from moorage_clouds import contract
from moorage_clouds.contract import Cause, State
from moorage_clouds.errors import CloudError, Denied, NoQuota, Refused, SoldOut
from moorage_instances import metering, removal, store, topics
from moorage_instances.renting import orders, room
from moorage_instances.renting.scouting import describe, key_of, region_key
from moorage_instances.tables import Instance, Order, Phase

MAX_PROBLEM = 600

_LATE_FAILURES = {Cause.SOLD_OUT: SoldOut, Cause.INTERRUPTED: SoldOut, Cause.NO_QUOTA: NoQuota}


def seen(tx: Transaction, instance: Instance, found: contract.Machine, shutdown_after: timedelta) -> None:
    machine = instance.rented
    news = Phase.MADE, found.id, found.address, found.private_ip, found.state in (State.STOPPING, State.STOPPED)
    if news != (machine.phase, machine.machine_id, instance.hostname, machine.private_ip, machine.asleep):
        if found.address != instance.hostname:
            instance.ssh_revision = tx.revision
        since = instance.created_at if machine.phase == Phase.ASKING else None
        machine.phase, machine.machine_id, instance.hostname, machine.private_ip, machine.asleep = news
        if machine.asleep and instance.seen_at and not instance.holdings:  # that is when its agent has shut it down
            since = instance.seen_at + shutdown_after
        metering.update(tx, instance, since)
        store.publish(tx, instance, topics.MEMBERSHIP)
        store.touch_orders(tx, instance.project)
        is_up = found.state == State.RUNNING and found.address
        if not (machine.joined or found.reason):
            orders.note_phase(
                tx,
                instance,
                f"Up at {found.address}" + ", and booting" * (not machine.is_bespoke)
                if is_up
                else f"Starting as {found.id}",
            )
    if found.state == State.STARTING and found.reason:
        orders.note_phase(tx, instance, capitalized(found.reason))
    if found.state == State.ENDING and found.reason and instance.problem != found.reason:
        instance.problem = found.reason
        store.publish(tx, instance)
    machine.suspect = False


def problem(tx: Transaction, instance: Instance, text: str) -> None:
    text = text[:MAX_PROBLEM]
    if text and not instance.rented.problem:
        orders.note_phase(tx, instance, capitalized(text))
    if instance.rented.problem != text:
        instance.rented.problem = text
        store.publish(tx, instance)


def refused(tx: Transaction, instance: Instance, error: CloudError, *, is_settled: bool) -> None:
    """Unless it is settled, an earlier request may have made the machine all the same."""
    rental = instance.rented.rental
    offer = rental.offer
    closed = [region_key(offer)] if isinstance(error, Denied) else [key_of(offer)] * isinstance(error, NoQuota)
    if instance.rented.is_bespoke and isinstance(error, SoldOut | NoQuota) and instance.order_id:
        busy = room.busy_in_clusters(tx.session, instance.project)
        rivals = (key for key, cluster in busy.items() if cluster == room.cluster_of(offer))
        orders.edit(tx.session.get_one(Order, instance.order_id)).crowded_by.extend(rivals)
    orders.fail_try(tx, instance, f"cannot have {describe(offer, rental.zone)}: {error}", closed)
    if is_settled:
        gone(tx, instance)


def overdue(tx: Transaction, instance: Instance, limit: str) -> None:
    machine = instance.rented
    hint = machine.problem or instance.problem or f"it got as far as: {instance.message}"
    failure = f"{describe(machine.rental.offer, machine.rental.zone)} did not report within {limit} ({hint})"
    orders.fail_try(tx, instance, failure, [key_of(machine.rental.offer)], silent=machine.phase == Phase.MADE)


def late_failure(found: contract.Machine | None) -> CloudError:
    reason = (found and found.reason) or "it ended before its agent reported"
    return _LATE_FAILURES.get(found.cause if found else Cause.OTHER, Refused)(reason)


def lost(tx: Transaction, instance: Instance, found: contract.Machine | None) -> None:
    """It has ended, or gone silent, although nobody asked for that."""
    machine = instance.rented
    if instance.status == InstanceStatus.provisioning or (instance.order_id and not instance.holdings):
        refused(tx, instance, late_failure(found), is_settled=False)
    if found and found.cause == Cause.INTERRUPTED:
        machine.interrupted, why = True, "Its provider took it back"
    elif found and found.state in (State.RUNNING, State.STARTING):
        why = "It was silent for too long"
    elif found and found.state in (State.STOPPING, State.STOPPED):
        why = "It had shut down, and held nothing"
    else:
        why = "It was terminated outside Moorage"
    instance.contact = Contact.lost
    removal.start(tx, instance, force=True, why=why)


def gone(tx: Transaction, instance: Instance) -> None:
    """Its name is free for the next try while what came with it is cleared away."""
    instance.rented.phase, instance.current_name = Phase.GONE, instance.id
    store.publish(tx, instance, topics.MEMBERSHIP)
    store.touch_orders(tx, instance.project)
