"""Keeps each fleet of rented machines at its size: refills it, lets idle machines go, and deletes a run's own."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.renting_pb2 import Needs, Nodes, OrderSpec
from moorage.api.instances.v1.states_pb2 import FleetStatus
from moorage.units import format_duration
from moorage.wire.renting import NEVER
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_instances import removal, topics
from moorage_instances.renting import allowances, orders, room, terms
from moorage_instances.renting.room import Census
from moorage_instances.tables import Fleet, Instance

# A fleet whose machines never report would otherwise pay for two more every half hour, for ever.
MAX_FAILURES = 15

Chore = tuple[datetime, Callable[[Transaction], None]]


class Upkeep:
    def __init__(self, chassis: Chassis, term: Term) -> None:
        self._chassis = chassis
        self._term = term

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.RENTALS) as alarm:
            await self._chassis.reconcile("upkeep", self.run_pass, alarm)

    async def run_pass(self) -> datetime | None:
        now = self._chassis.world.now()
        due = await self._chassis.db.read(lambda session: min((at for at, _ in _chores(session, now)), default=None))
        if due and due <= now:
            await self._term.write(_do_chores)
        return due


def shortfall(session: Session, fleet: Fleet, census: Census) -> int:
    """How many machines it lacks and has not ordered."""
    ordered = sum(order.to_rent for order in room.held_back(session, fleet))
    return max(0, room.least_of(fleet) - census.size - ordered) if fleet.failures < MAX_FAILURES else 0


def _do_chores(tx: Transaction) -> None:
    for at, chore in list(_chores(tx.session, tx.now)):
        if at <= tx.now:
            chore(tx)


def _chores(session: Session, now: datetime) -> Iterator[Chore]:
    spent = allowances.spent_budgets(session)
    for fleet in session.scalars(select(Fleet).where(Fleet.status == FleetStatus.active, Fleet.rents)).all():
        census = room.census_of(session, fleet)
        missing = shortfall(session, fleet, census)
        if not (fleet.grows or census.size):
            yield now, partial(removal.delete_fleet, fleet=fleet, force=False)
        elif fleet.goal and fleet.failures and (fleet.goal_until or now) <= now:
            yield now, partial(_drop_goal, fleet=fleet)
        elif count := max(0, min(missing, room.room_in(fleet, census))):
            yield fleet.refill_at or now, partial(_refill, fleet=fleet, count=count)
        elif (fleet.goal or fleet.failures) and len(census.staying) >= max(room.least_of(fleet), 1):
            yield now, partial(_call_it_full, fleet=fleet)
        yield from _dismissals(fleet, census, spent)


def _dismissals(fleet: Fleet, census: Census, spent: Mapping[tuple[str, str], str]) -> Iterator[Chore]:
    idle: list[tuple[datetime, Instance, str]] = []
    for instance in census.idle:
        since, limit = instance.rented.idle_since, terms.idle_limit(fleet.spec.renting, instance.rented.rental)
        user = instance.rented.user_name
        if instance.rented.is_bespoke:
            yield (
                since or instance.created_at,
                partial(removal.start, instance=instance, force=False, why="Its job has ended"),
            )
        elif instance.price and (why := spent.get((fleet.project, "")) or spent.get((fleet.project, user))):
            yield instance.created_at, partial(removal.start, instance=instance, force=False, why=f"It was idle. {why}")
        elif since and limit != NEVER:
            idle.append((since + limit, instance, f"It was idle for its `idle_duration` of {format_duration(limit)}"))
    for at, instance, why in sorted(idle, key=lambda entry: entry[0])[: room.surplus(fleet, census)]:
        yield at, partial(removal.start, instance=instance, force=False, why=why)


def _refill(tx: Transaction, fleet: Fleet, count: int) -> None:
    """A cluster's machines are had together or not at all."""
    for size in [count] if fleet.spec.cluster else [1] * count:
        spec = OrderSpec(project=fleet.project, groups=[Nodes(count=size)], needs=Needs(user=fleet.applied_by))
        spec.id = tx.world.new_id()
        orders.place(tx, spec, fleet)


def _drop_goal(tx: Transaction, fleet: Fleet) -> None:
    fleet.goal = 0


def _call_it_full(tx: Transaction, fleet: Fleet) -> None:
    fleet.goal, fleet.failures, fleet.refill_at, fleet.problem = 0, 0, None, ""
