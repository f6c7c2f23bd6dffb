"""Every move of an order, and what it means for its machines and its fleet."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.renting_pb2 import OrderSpec, Trail
from moorage.api.instances.v1.states_pb2 import InstanceStatus, OrderStatus
from moorage.units import capitalized
from moorage.wire.messages import copy_of
from moorage_chassis.db.database import Transaction
from moorage_instances import removal, store, topics
from moorage_instances.renting import terms
from moorage_instances.tables import ORDERS, Fleet, Instance, Machine, Order

# Each of these bills until its deadline, and the next would most likely be as silent.
MAX_SILENT_MACHINES = 2
REFILL_PAUSES = (1, 2, 5, 10, 30)
MAX_MESSAGE = 600
RANKS_FOLLOWED = 4


def place(tx: Transaction, spec: OrderSpec, fleet: Fleet | None = None) -> None:
    """With a fleet, it is that fleet's own."""
    if order := tx.session.get(Order, spec.id):
        if order.status in (OrderStatus.submitted, OrderStatus.waiting) and order.spec != spec:
            order.spec = spec
            store.touch(tx, order)
        return
    order = Order(id=spec.id, project=spec.project, spec=spec, trail=Trail(), sequence=tx.revision, moved_at=tx.now)
    order.for_fleet, order.released, order.to_rent = fleet is not None, False, 0
    order.name, order.fleet_id = (fleet.name, fleet.id) if fleet else (spec.run, None)
    ORDERS.create(tx, order, "Looking for offers")
    store.touch(tx, order)
    if fleet:
        begin(tx, order, fleet, [""] * len(terms.groups_by_rank(spec)))


def begin(tx: Transaction, order: Order, fleet: Fleet, instance_ids: Sequence[str]) -> None:
    """`instance_ids` has a spare for each rank, or is empty there."""
    edit(order).instance_ids[:] = instance_ids
    del order.trail.crowded_by[:]
    order.trail.turned_back_at = b""
    order.fleet_id, order.to_rent = fleet.id, list(instance_ids).count("")
    for spare in store.instances_by_id(tx.session, filter(None, instance_ids)).values():
        spare.order_id = order.id
        store.publish(tx, spare)
    _move(tx, order, OrderStatus.renting, f"Renting for the fleet `{fleet.name}`")


def wait(tx: Transaction, order: Order, message: str, *, over_limit: bool = False) -> None:
    if (order.status, order.message) != (OrderStatus.waiting, message):
        edit(order).over_limit = over_limit
        _move(tx, order, OrderStatus.waiting, message)


def turn_back(tx: Transaction, order: Order, why: str, digest: bytes) -> None:
    """A limit stops one that was renting. It keeps nothing while it waits."""
    _give_back(tx, order, capitalized(why))
    _free_spares(tx, order)
    if not order.for_fleet:
        order.fleet_id, edit(order).turned_back_at = None, digest
    wait(tx, order, why, over_limit=True)


def call_off(tx: Transaction, order: Order, why: str) -> None:
    """A limit stops a try that is under way. Its place was not at fault, so it may be tried again."""
    trail = edit(order)
    del trail.closed[:], trail.offers[:]
    turn_back(tx, order, why, b"")


def note(tx: Transaction, order: Order, step: str) -> None:
    order.message, order.moved_at = step[:MAX_MESSAGE], tx.now
    edit(order).steps.append(order.message)
    store.touch(tx, order)


def note_phase(tx: Transaction, instance: Instance, phase: str) -> None:
    """Of a machine on its way up."""
    if instance.status == InstanceStatus.provisioning and instance.message != phase:
        instance.message = phase
        store.publish(tx, instance)
        if instance.machine and instance.machine.rental.rank < RANKS_FOLLOWED and instance.order_id:
            note(tx, tx.session.get_one(Order, instance.order_id), f"`{instance.name}`: {phase}")


def note_failure(tx: Transaction, order: Order, failure: str, closed: Iterable[str] = ()) -> None:
    edit(order).closed.extend(closed)
    order.trail.last_failure = failure[:MAX_MESSAGE]
    note(tx, order, capitalized(failure))


def fail_try(
    tx: Transaction, instance: Instance, failure: str, closed: Iterable[str] = (), *, silent: bool = False
) -> None:
    """Gives back a machine that did not come up, with all that were rented beside it."""
    order = tx.session.get(Order, instance.order_id or "")
    removal.start(tx, instance, force=True, why=capitalized(failure))
    if order is None or order.status != OrderStatus.renting:
        return
    note_failure(tx, order, failure, closed)
    _give_back(tx, order, "Another node of its cluster could not be had")
    order.trail.silent_machines += silent
    if order.trail.silent_machines >= MAX_SILENT_MACHINES:
        fail(tx, order, f"{MAX_SILENT_MACHINES} machines started and never reported. The last: {failure}")


def leave_fleet(tx: Transaction, order: Order) -> None:
    """Another fleet may have what this one could not get."""
    _free_spares(tx, order)
    edit(order).spent_fleets.append(order.fleet_id or "")
    order.fleet_id = None
    _move(tx, order, OrderStatus.submitted, "Looking for offers")


def start_over(tx: Transaction, order: Order) -> None:
    """What had no room for it may have later."""
    _free_spares(tx, order)
    trail = edit(order)
    del trail.closed[:], trail.offers[:], trail.spent_fleets[:]
    order.fleet_id = None
    _move(tx, order, OrderStatus.submitted, "Looking for offers")


def fail(tx: Transaction, order: Order, why: str) -> None:
    _give_back(tx, order, "Its order failed")
    _free_spares(tx, order)
    _move(tx, order, OrderStatus.failed, why[: MAX_MESSAGE * 2])
    order.released |= order.for_fleet
    fleet = tx.session.get_one(Fleet, order.fleet_id) if order.for_fleet else None
    if fleet and order.sequence >= fleet.revision:  # or else it was placed for a spec that has been replaced
        if not fleet.refill_at or fleet.refill_at <= tx.now:  # orders that were placed together count once
            pause = REFILL_PAUSES[min(fleet.failures, len(REFILL_PAUSES) - 1)]
            fleet.failures, fleet.refill_at = fleet.failures + 1, tx.now + timedelta(minutes=pause)
        fleet.problem = order.message


def complete(tx: Transaction, order: Order) -> None:
    _move(tx, order, OrderStatus.ready, "Its machines are ready")
    if order.for_fleet:
        release(tx, order)


def release(tx: Transaction, order: Order) -> None:
    if not ORDERS.is_final(order.status):
        _give_back(tx, order, "It is no longer needed")
        _move(tx, order, OrderStatus.failed, "it is no longer needed")
    _free_spares(tx, order)
    order.released = True
    store.touch(tx, order)


def rented_for(session: Session, order: Order) -> list[Instance]:
    """In every try, but for those that are terminated."""
    query = store.LIVE.join(Machine).where(Machine.rented_by == order.id)
    return list(session.scalars(query))


def edit(order: Order) -> Trail:
    """A stored message is written only when it is replaced."""
    trail = copy_of(order.trail)
    order.trail = trail
    return trail


def _give_back(tx: Transaction, order: Order, why: str) -> None:
    rented = rented_for(tx.session, order)
    for instance in rented:
        instance.order_id = None
        removal.start(tx, instance, force=True, why=why)
    gone, trail = {instance.id for instance in rented}, edit(order)
    trail.instance_ids[:] = ["" if each in gone else each for each in trail.instance_ids]
    trail.ClearField("followers")


def _free_spares(tx: Transaction, order: Order) -> None:
    for instance in tx.session.scalars(select(Instance).where(Instance.order_id == order.id)):
        instance.order_id = None
        if instance.machine and not instance.holdings:
            instance.machine.idle_since = tx.now
        store.publish(tx, instance)


def _move(tx: Transaction, order: Order, status: OrderStatus.Enum.ValueType, message: str) -> None:
    ORDERS.move(tx, order, status, message)
    order.moved_at = tx.now
    store.touch(tx, order)
    tx.wake(topics.RENTALS)
