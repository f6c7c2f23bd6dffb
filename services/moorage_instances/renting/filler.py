"""Sees an order through: picks its fleet, and records one intent after another until its machines have reported."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import grpc
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.renting_pb2 import Rental
from moorage.api.instances.v1.states_pb2 import FleetStatus, InstanceStatus, OrderStatus
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.units import count_of, dollars
from moorage.wire.page_tokens import MAX_PAGE_SIZE
from moorage.wire.renting import is_for_one_job
from moorage_chassis.crew import Crew
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_clouds.errors import Unsure
from moorage_instances import invitations, membership, removal, store, topics
from moorage_instances.policy import Policy
from moorage_instances.renting import allowances, orders, quotes, room, terms
from moorage_instances.renting.headroom import Headroom, Lack, Load
from moorage_instances.renting.quotes import Choice, Choices, Quoter
from moorage_instances.renting.scouting import Dead, Scout, describe, key_of, still_open
from moorage_instances.tables import ORDERS, Fleet, Machine, Order, Phase

# How long an order waits for an answer that it cannot go on without.
PATIENCE = timedelta(minutes=10)
SILENCE_PATIENCE = timedelta(minutes=1)
# Prices and fleets may have changed by then, even if the use of its limits has not.
TURNED_BACK_FOR = timedelta(minutes=5)


class _Situation(NamedTuple):
    order: Order
    headroom: Headroom
    fleet: Fleet | None
    anchor: Rental | None
    is_trying: bool
    unsettled: str
    """The name of a machine that may or may not exist, and that the next try depends on."""
    crowd: str = ""
    """A cluster that had no room for it, and in which no job has ended since."""


class Filler:
    def __init__(self, chassis: Chassis, policy: Policy, quoter: Quoter, scout: Scout, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._quoter = quoter
        self._scout = scout
        self._term = term

    async def run(self) -> None:
        await Crew(self._chassis, "orders", _open_orders, self._fill).run(topics.ORDERS)

    async def _fill(self, order_id: str) -> datetime | None:
        order, headroom, fleet, anchor, is_trying, unsettled, crowd = await self._chassis.db.read(
            partial(_read, order_id=order_id)
        )
        if ORDERS.is_final(order.status):
            return None
        again_at = order.moved_at + TURNED_BACK_FOR
        if order.trail.turned_back_at == headroom.digest and self._chassis.world.now() < again_at:
            return again_at
        try:
            if fleet is None and crowd:
                await self._change(order, partial(orders.wait, message=f"{crowd} is full until another job there ends"))
            elif fleet is None:
                size = MAX_PAGE_SIZE if headroom.is_limited else 1
                choices = await self._quoter.choices(order.spec, size, order.trail.spent_fleets)
                await self._change(order, partial(_choose_fleet, choices=choices))
            elif fleet.status != FleetStatus.active:
                await self._change(order, partial(orders.fail, why=f"the fleet `{fleet.name}` was deleted"))
            elif is_trying:
                await self._change(order, self._advance)
            elif unsettled:
                raise Unsure(f"its provider has not said whether `{unsettled}` was made")
            else:
                group = anchor.group if anchor else self._chassis.world.new_id() * fleet.spec.cluster
                found = await self._scout.next_place(order, fleet, anchor, group, headroom)
                await self._change(order, partial(self._try, found=found, anchor=anchor))
        except (Unsure, grpc.RpcError) as error:
            why = str(error) if isinstance(error, Unsure) else "the offers service does not answer"
            await self._change(
                order,
                partial(
                    _put_up_with, why=why, patience=SILENCE_PATIENCE if isinstance(error, quotes.Silence) else PATIENCE
                ),
            )
            return self._chassis.world.now() + self._policy.clouds.poll_interval
        return None

    async def _change(self, seen: Order, change: Callable[[Transaction, Order], None]) -> None:
        """If the order has changed meanwhile, that has woken its loop again."""

        def write(tx: Transaction) -> None:
            if (order := tx.session.get_one(Order, seen.id)).revision == seen.revision:
                change(tx, order)

        await self._term.write(write)

    def _try(
        self, tx: Transaction, order: Order, found: list[Rental] | Dead | Lack | str, anchor: Rental | None
    ) -> None:
        now = _read(tx.session, order.id)
        if isinstance(found, list) and now.headroom.lack(Load.of(each.offer for each in found)):
            store.touch(tx, order)  # other orders have taken the room while it looked
            return
        if order.status == OrderStatus.waiting and now.fleet:
            if not _is_wanted(tx.session, order, now.fleet):
                orders.release(tx, order)
                return
            if not isinstance(found, Lack):
                orders.begin(tx, order, now.fleet, list(order.trail.instance_ids))
        if now.anchor != anchor or now.unsettled:  # another order has fixed where the cluster is, or is doing so
            store.touch(tx, order)
        elif isinstance(found, Lack):
            if order.trail.crowded_by:  # a cluster may have room before its limits do
                orders.start_over(tx, order)
            else:
                _hold_back(tx, order, found, now.headroom)
        elif isinstance(found, str):
            orders.edit(order).last_failure = found or order.trail.last_failure
            if order.trail.crowded_by:
                orders.start_over(tx, order)
            elif now.fleet and now.fleet.grows and not order.for_fleet:
                orders.leave_fleet(tx, order)
            else:
                orders.fail(tx, order, _summary(order))
        elif isinstance(found, Dead):
            _count(order, key_of(found.offer))
            orders.note_failure(tx, order, found.failure, [found.closed])
        else:
            first, *followers = found
            _count(order, key_of(first.offer))
            order.trail.closed.append(key_of(first.offer, first.zone))
            order.trail.followers.extend(followers)
            self._intend(tx, order, [first])

    def _advance(self, tx: Transaction, order: Order) -> None:
        ids = order.trail.instance_ids
        hosts = store.instances_by_id(tx.session, filter(None, ids)).values()
        headroom = allowances.headroom_for(tx.session, order)
        is_paying = any(host.price and host.status == InstanceStatus.provisioning for host in hosts)
        if leaving := next((host for host in hosts if host.removal_at), None):
            orders.fail(tx, order, f"`{leaving.name}` was removed")
        elif is_paying and headroom.spent:
            orders.call_off(tx, order, headroom.spent)
        elif lack := headroom.lack(Load.of(each.offer for each in order.trail.followers)):  # a quota was lowered
            orders.call_off(tx, order, lack.why)
        elif followers := list(order.trail.followers):
            if all(host.machine and host.machine.phase == Phase.MADE for host in hosts):
                orders.edit(order).ClearField("followers")
                self._intend(tx, order, followers)
        elif all(host.status != InstanceStatus.provisioning for host in hosts):
            orders.complete(tx, order)

    def _intend(self, tx: Transaction, order: Order, rentals: Sequence[Rental]) -> None:
        """Each row is the record of one request to a provider, and its id is that request's token."""
        fleet = tx.session.get_one(Fleet, order.fleet_id)
        for rental, instance in zip(rentals, membership.admit_rented(tx, fleet, len(rentals)), strict=True):
            offer = rental.offer
            deadline = tx.now + self._policy.provisioning_limit(offer)
            instance.machine = Machine(rental=rental, region=offer.region, group=rental.group, rented_by=order.id)
            instance.machine.user_name = order.spec.needs.user
            instance.backend, instance.order_id, instance.machine.deadline = offer.backend, order.id, deadline
            store.publish(tx, instance)
            if not instance.machine.is_bespoke:
                invitations.create(tx, self._chassis.vault, fleet, instance.id, deadline)
            orders.edit(order).instance_ids[rental.rank] = instance.id
        first = rentals[0]
        what = describe(first.offer, first.zone) if len(rentals) == 1 else f"{len(rentals)} more in {first.zone}"
        orders.note(tx, order, f"Asking for {what}, at {dollars(sum(each.offer.price for each in rentals))} an hour")


def _open_orders(session: Session) -> dict[str, int]:
    return dict(session.execute(select(Order.id, Order.revision).where(Order.status.in_(ORDERS.moves))).all())


def _read(session: Session, order_id: str) -> _Situation:
    order = session.get_one(Order, order_id)
    headroom = allowances.headroom_for(session, order)
    if order.fleet_id is None:
        busy, rivals = room.busy_in_clusters(session, order.project), order.trail.crowded_by
        crowd = busy[rivals[0]] if rivals and {*rivals} <= busy.keys() else ""
        return _Situation(order, headroom, None, None, False, "", crowd)
    fleet, own = session.get_one(Fleet, order.fleet_id), orders.rented_for(session, order)
    anchor = quotes.anchor_of(session, fleet)
    decisive = store.members_of(session, fleet) if fleet.spec.cluster and not anchor else own
    unsettled = next((each.name for each in decisive if each.machine and each.machine.phase == Phase.ASKING), "")
    is_trying = all(order.trail.instance_ids) or bool(order.trail.followers)
    return _Situation(order, headroom, fleet, anchor, is_trying, unsettled)


def _choose_fleet(tx: Transaction, order: Order, choices: Choices) -> None:
    full, lacks, headroom = [], [], allowances.headroom_for(tx.session, order)
    if cluster := _full_cluster(tx.session, order, choices):
        orders.wait(tx, order, f"{cluster} is full until another job there ends")
        return
    for choice in choices.possible:
        fleet = tx.session.get_one(Fleet, choice.fleet.id) if choice.fleet else None
        if fleet and fleet.status != FleetStatus.active:
            store.touch(tx, order)
            return
        seats = room.seats_for(tx.session, fleet, order.spec) if fleet else [""] * len(terms.groups_by_rank(order.spec))
        if seats and (lack := _lack_for(order, choice, seats, headroom)):
            lacks.append(lack)
        elif seats:
            fleet = fleet or membership.fleet_for_run(
                tx, order.project, order.spec.run, quotes.own_fleet_spec(order.spec)
            )
            orders.begin(tx, order, fleet, seats)
            return
        elif fleet:
            full.append(fleet)
    if lacks:
        _hold_back(tx, order, lacks[0], headroom)
    elif full:
        for instance in room.in_the_way(tx.session, full[0], order.spec):
            removal.start(tx, instance, force=False, why=f"It was idle, and `{order.spec.run}` needs another kind")
        names = " and ".join(f"`{fleet.name}`" for fleet in full)
        orders.wait(tx, order, f"the fleet {names} has as many machines as its `nodes` allows")
    elif order.trail.spent_fleets:
        orders.fail(tx, order, _summary(order))
    else:
        orders.fail(tx, order, choices.refusal)


def _lack_for(order: Order, choice: Choice, seats: Sequence[str], headroom: Headroom) -> Lack | None:
    """Judged by its first group alone. That spares most orders a fleet that is made only to be deleted."""
    count = seats[: order.spec.groups[0].count].count("")
    offers = still_open(order, choice.offers.offers)
    fitting, lack = headroom.sift(offers, count=count, has_tried=bool(order.trail.offers))
    return None if fitting else lack


def _hold_back(tx: Transaction, order: Order, lack: Lack, headroom: Headroom) -> None:
    if not headroom.lack(lack.need):  # room was made while it looked
        store.touch(tx, order)
        return
    if order.status == OrderStatus.renting:
        orders.turn_back(tx, order, lack.why, headroom.digest)
    else:
        orders.wait(tx, order, lack.why, over_limit=True)
    for instance in [] if order.for_fleet else allowances.in_the_way(tx.session, order, lack.need, headroom):
        removal.start(tx, instance, force=False, why=f"It was idle, and `{order.spec.run}` needs its part of a quota")


def _is_wanted(session: Session, order: Order, fleet: Fleet) -> bool:
    """While a fleet's own order waited, the fleet may have been applied again, or filled by runs."""
    census = room.census_of(session, fleet)
    lacking = min(room.least_of(fleet) - census.size, room.room_in(fleet, census))
    return order.sequence >= fleet.revision and order.to_rent <= lacking


def _full_cluster(session: Session, order: Order, choices: Choices) -> str:
    """If nothing is to be had anywhere just now, and the project's own jobs will make room in a cluster."""
    best = choices.possible[0].offers.offers[0] if choices.possible else None
    if not (best and is_for_one_job(best) and best.availability != Availability.available):
        return ""
    return (
        cluster if (cluster := room.cluster_of(best)) in room.busy_in_clusters(session, order.project).values() else ""
    )


def _put_up_with(tx: Transaction, order: Order, why: str, patience: timedelta) -> None:
    if order.status != OrderStatus.waiting and tx.now - order.moved_at > patience:
        orders.fail(tx, order, why)
    elif order.status == OrderStatus.renting and order.message != f"Waiting: {why}":
        order.message = f"Waiting: {why}"
        store.touch(tx, order)


def _count(order: Order, offer: str) -> None:
    if offer not in orders.edit(order).offers:
        order.trail.offers.append(offer)


def _summary(order: Order) -> str:
    tried, last = len(order.trail.offers), order.trail.last_failure
    return f"{count_of(tried, 'offer')} failed. The last: {last}" if tried else last
