"""Keeps what the ledger allows, and counts what is rented against it."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.instances.v1.internal_pb2 import SetExpenseRequest
from moorage.api.instances.v1.states_pb2 import FleetStatus, OrderStatus
from moorage_chassis.db.database import Transaction
from moorage_instances import store
from moorage_instances.renting import room
from moorage_instances.renting.headroom import Headroom, Load
from moorage_instances.tables import Ceiling, Expense, Fleet, Instance, Machine, Order, Phase


def replace(tx: Transaction, allowances: Iterable[Allowance]) -> None:
    new, changed = {(each.project, each.user): each for each in allowances}, set()
    for row in tx.session.scalars(select(Ceiling)).all():
        if (allowance := new.pop((row.project, row.user_name), None)) is None:
            tx.session.delete(row)
        elif allowance != row.allowance:
            row.allowance = allowance
        else:
            continue
        changed.add(row.project)
    tx.session.add_all(Ceiling(project=each.project, user_name=each.user, allowance=each) for each in new.values())
    for project in changed | {project for project, _ in new}:
        store.touch_orders(tx, project)


def set_expense(tx: Transaction, request: SetExpenseRequest) -> str:
    """Returns why it is refused, if it is. One that was granted stays so, since its disk may exist."""
    row = tx.session.get(Expense, request.id)
    if not request.price:  # its row stays, so that a request which arrives late cannot undo this
        tx.session.merge(Expense(id=request.id, project=request.project, user_name=request.user, price=0))
        reconsider(tx, request.project)
    elif not row:
        if lack := _headroom(tx.session, request.project, request.user).lack(Load(price=request.price)):
            return lack.why
        tx.session.add(Expense(id=request.id, project=request.project, user_name=request.user, price=request.price))
    return ""


def reconsider(tx: Transaction, project: str) -> None:
    """After a change that may make room under a quota."""
    if tx.session.scalar(select(Ceiling.project).where(Ceiling.project == project).limit(1)):
        store.touch_orders(tx, project)


def spent_budgets(session: Session) -> dict[tuple[str, str], str]:
    """By project and user."""
    return {(each.project, each.user): each.spent for each in session.scalars(select(Ceiling.allowance)) if each.spent}


def headroom_for(session: Session, order: Order) -> Headroom:
    """What the order is still to ask for is left out."""
    found, on_hand = _headroom(session, order.project, order.spec.needs.user).without([order.id]), order.spec.on_hand
    return Headroom(found.allowances, found.loads, on_hand.spare_price if on_hand.HasField("spare_price") else None)


def in_the_way(session: Session, order: Order, need: Load, headroom: Headroom) -> list[Instance]:
    """Idle machines that take the quota which a run needs. None goes that its fleet's `nodes` would rent again."""
    spares = {spare.instance_id for spare in order.spec.on_hand.spares}
    idle: dict[str, Instance] = {}
    for fleet in session.scalars(store.fleets_of(order.project).where(Fleet.status == FleetStatus.active, Fleet.rents)):
        census = room.census_of(session, fleet)
        useless = [each for each in census.idle if each.id not in spares]
        idle.update((each.id, each) for each in useless[: room.surplus(fleet, census)])
    leaving = select(Instance.id).where(Instance.id.in_(headroom.loads), Instance.removal_at.is_not(None))
    return [idle[key] for key in headroom.without(set(session.scalars(leaving))).to_give_up(need, list(idle))]


def _headroom(session: Session, project: str, user: str) -> Headroom:
    """A machine counts from the intent to rent it until its provider has confirmed its end."""
    query = select(Ceiling.allowance).where(Ceiling.project == project, Ceiling.user_name.in_(("", user)))
    if not (allowances := session.scalars(query.order_by(Ceiling.user_name)).all()):
        return Headroom()
    live = Instance.project == project, Instance.current_name.is_not(None), Machine.phase != Phase.GONE
    machines = session.scalars(select(Machine).join(Instance).where(*live))
    loads = {each.id: Load.of([each.rental.offer], each.user_name) for each in machines}
    for order in session.scalars(select(Order).where(Order.project == project, Order.status == OrderStatus.renting)):
        if order.trail.followers:  # they were granted with the first node, and are asked for after it
            loads[order.id] = Load.of((each.offer for each in order.trail.followers), order.spec.needs.user)
    for expense in session.scalars(select(Expense).where(Expense.project == project, Expense.price > 0)):
        loads[expense.id] = Load(0, expense.price, expense.user_name)
    return Headroom(allowances, loads)
