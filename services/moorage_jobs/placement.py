"""Decides who starts where, who makes room, and for whom a machine is rented."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.instances.v1.fleets_pb2 import Allocation
from moorage.api.instances.v1.internal_pb2 import Claim, Gang
from moorage.api.instances.v1.renting_pb2 import OnHand, Order
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus, OrderStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage_jobs import fit, gangs, ordering, verdicts, volume_choice
from moorage_jobs.eligibility import is_open
from moorage_jobs.estate import Estate
from moorage_jobs.gangs import Group, Option
from moorage_jobs.ordering import Setback
from moorage_jobs.queue import Queue, Waiter
from moorage_jobs.roster import Survey
from moorage_jobs.sharing import loads, preemption
from moorage_jobs.sharing.backfill import Reservation, Reservations
from moorage_jobs.sharing.floor import Floor
from moorage_jobs.sharing.loads import Seat
from moorage_jobs.sharing.quotas import Holding, Meter, Purse, scopes_of
from moorage_jobs.sharing.shares import Load, Scope, Use
from moorage_jobs.sharing.tenants import Tenant, Tenants
from moorage_jobs.volume_choice import ELSEWHERE, Shelf

Heirs = dict[str, AbstractSet[str]]
"""For node 0 of each run that others were preempted for in its own turn, the hosts with that room."""


@dataclass(frozen=True)
class Market:
    """What a plan knows beyond the queue and the hosts."""

    now: datetime = datetime.min.replace(tzinfo=UTC)  # noqa: RUF009 - immutable
    orders: Mapping[str, Order] = field(default_factory=dict)
    renting: Collection[str] = ()
    """The projects that have credentials for a cloud."""
    shelf: Shelf = field(default_factory=Shelf)
    settling: Collection[str] = ()
    """The hosts that a disk is still leaving."""
    tenants: Tenants = field(default_factory=Tenants)
    allowances: Collection[Allowance] = ()
    uses: Mapping[Scope, Use] = field(default_factory=dict)
    heirs: Heirs = field(default_factory=dict)
    """Those of the last plan."""


@dataclass
class Plan:
    gangs: list[Gang] = field(default_factory=list)
    passed: dict[str, Collection[str]] = field(default_factory=dict)
    """For each attempt that starts ahead of its turn, the users whom it passes."""
    heirs: Heirs = field(default_factory=dict)
    victims: dict[str, Waiter] = field(default_factory=dict)
    """For whom each attempt makes room."""
    hopeless: list[tuple[Waiter, str]] = field(default_factory=list)
    """Those that the hosts can never fit and that cannot rent just now, and why."""
    to_order: list[tuple[Waiter, Shape, OnHand]] = field(default_factory=list)
    failed_orders: list[tuple[Waiter, Setback]] = field(default_factory=list)
    spent_orders: list[str] = field(default_factory=list)
    next_order_at: datetime | None = None
    volume_ids: dict[str, list[str]] = field(default_factory=dict)
    """By attempt."""

    @property
    def claims(self) -> list[Claim]:
        return [claim for gang in self.gangs for claim in gang.claims]


@dataclass(frozen=True)
class _Turn:
    """What those ahead of a waiter have left it."""

    waiter: Waiter
    shape: Shape
    survey: Survey
    purse: Purse
    barred: AbstractSet[str]

    @property
    def groups(self) -> Sequence[Group]:
        return self.survey.groups


def plan(queue: Queue, estate: Estate, released: Collection[str] = (), market: Market | None = None) -> Plan:
    """Goes down the queue by priority, fair share and submission."""
    lines, market = queue.lines(), market or Market()
    if not (lines or market.orders):
        return Plan()
    meter = Meter(market.allowances, market.uses, market.now)
    planner = _Planner(estate, released, market, meter)
    # Deliveries last, so that they leave the quota of those that still rent.
    orders = sorted(market.orders.values(), key=lambda order: order.status == OrderStatus.ready)
    committed = {order.id for order in orders if planner.follow(order, queue)}
    lines = {key: (each for each in line if each.order_id not in committed) for key, line in lines.items()}

    heirs = dict(market.heirs)

    def place_of(waiter: Waiter) -> tuple[int, float, Waiter]:
        """An heir has the first claim to its victims' room, since shares move while they stop."""
        return waiter.rank, -1 if waiter.attempt_ids[0] in heirs else meter.share(waiter.scope), waiter

    heads = sorted(place_of(head) for line in lines.values() if (head := next(line, None)))
    while heads:
        _, share, waiter = heapq.heappop(heads)
        if share != (place := place_of(waiter))[1]:  # its user has been given GPUs since
            heapq.heappush(heads, place)
            continue
        line, following = lines[waiter.line], None
        if promised := heirs.pop(waiter.attempt_ids[0], None):  # if that room is gone, it awaits its own turn
            following = next(line, None) if planner.bequeath(waiter, promised) else waiter
        elif planner.serve(waiter, line):
            following = next(line, None)
        if following:
            heapq.heappush(heads, place_of(following))
    return planner.plan


class _Planner:
    def __init__(self, estate: Estate, released: Collection[str], market: Market, meter: Meter) -> None:
        self.plan = Plan()
        self._estate = estate
        self._market = market
        self._meter = meter
        self._floor = Floor(estate, market.tenants, released, market.settling, market.now)
        self._reservations = Reservations(self._floor)
        self._findings: preemption.Findings = {}
        # Hosts that will take a job in a moment, so that renting another would be a waste.
        self._coming = {*market.settling, *estate.roster.coming}
        self._known: dict[bytes, tuple[Shape, Survey]] = {}

    def follow(self, order: Order, queue: Queue) -> bool:
        """Returns whether its run is bound to it. Once machines are being rented, a run takes no others."""
        waiter = queue.get(ordering.attempt_of(order.id))
        if waiter is None or waiter.order_id != order.id:
            self.plan.spent_orders.append(order.id)
            return False
        shape = self._market.shelf.resolve(waiter.shape)
        if self._market.shelf.is_blind_to(shape):
            return True
        if order.status == OrderStatus.failed:
            self.plan.failed_orders.append((waiter, Setback(order.status_message, order.silent_machines)))
        elif order.status == OrderStatus.ready:
            if not self._take_delivery(waiter, shape, order):
                self._keep_for_rental(waiter, shape)
        elif volume_choice.renting_obstacle(shape):
            self.plan.failed_orders.append((waiter, Setback()))
        elif order.status == OrderStatus.renting:
            self._keep_for_rental(waiter, shape)
        else:
            return False
        return True

    def bequeath(self, heir: Waiter, host_ids: AbstractSet[str]) -> bool:
        """Returns whether the room that it was promised is still to be had. It takes no other out of its turn."""
        turn = self._turn_of(heir)
        turn = replace(turn, barred=turn.barred | (turn.survey.able.keys() - host_ids))
        if self._market.shelf.is_blind_to(turn.shape):
            return False
        if seats := self._seats(turn):
            self._grant(heir, turn.shape, seats)
        return bool(seats) or self._make_room(turn, can_order=False)

    def serve(self, waiter: Waiter, behind: Iterator[Waiter]) -> bool:
        """Returns whether the next of its line gets a turn."""
        turn = self._turn_of(waiter)
        shape, groups, purse = turn.shape, turn.groups, turn.purse
        if self._market.shelf.is_blind_to(shape):
            return False
        if seats := self._seats(turn):
            self._grant(waiter, shape, seats)
            return True
        fits_ever = turn.survey.fits_ever
        rents = shape.may_rent and shape.project in self._market.renting
        # The list of those who rent may be a moment old, so no run is given up without one order.
        is_doubtful = shape.may_rent and not fits_ever and not waiter.rent_round
        can_order = (rents or is_doubtful) and not ordering.obstacle(shape)
        if fits_ever and self._make_room(turn, can_order=can_order):
            return True
        need = None
        if purse.accounts:
            need = loads.least_rented(shape) if rents and can_order else turn.survey.least
        if need and self._await_quota(turn, need):
            return False
        if can_order and self._await_coming(turn):
            return True
        if can_order and waiter.rent_after and waiter.rent_after > self._market.now:
            self.plan.next_order_at = min(waiter.rent_after, self.plan.next_order_at or waiter.rent_after)
        elif can_order:
            self._order(turn)
            fits_ever = True
        if fits_ever:
            usable = loads.affordable(groups, self._meter.purse(waiter.scope))
            self._reserve(turn, _awaited(usable), need and Holding(scopes_of(*waiter.scope), need))
            return False
        why = verdicts.refusal(shape, self._estate, waiter.rent_problem if rents else "", rents=rents)
        self.plan.hopeless.extend((member, why) for member in (waiter, *(() if can_order else behind)))
        return can_order

    def _turn_of(self, waiter: Waiter) -> _Turn:
        purse = self._reservations.leave_of(self._meter.purse(waiter.scope), waiter)
        return _Turn(waiter, *self._survey_for(waiter), purse, self._reservations.barred(waiter))

    def _survey_for(self, waiter: Waiter) -> tuple[Shape, Survey]:
        if waiter.shape in self._known:
            return self._known[waiter.shape]
        shape = self._market.shelf.resolve(waiter.shape)
        found = shape, self._estate.roster.survey(shape)
        if not shape.volumes:  # which each placement changes
            self._known[waiter.shape] = found
        return found

    def _seat(self, turn: _Turn, group: Group, option: Option) -> Allocation | None:
        return None if option[0].id in turn.barred else self._floor.seat(group, option)

    def _seats(self, turn: _Turn) -> list[Seat]:
        def rank(option: Option) -> tuple[bool, float, int]:  # the fullest host, which keeps whole hosts free
            free = len(self._floor.free(option[0]))
            return free == option[0].blocks, option[0].rental.offer.price, free

        roomy = self._floor.roomy(turn.groups)
        if turn.shape.groups:
            casts = gangs.casts(loads.affordable(roomy, turn.purse), lambda *node: self._seat(turn, *node))
        else:
            casts = ([(roomy[0], option)] for option in sorted(roomy[0].options, key=rank))
        for cast in casts:
            if seats := [(option[0], seat) for group, option in cast if (seat := self._seat(turn, group, option))]:
                loads.trim(seats, [need.gpus for _, (_, need) in cast if need], turn.purse)
                if not turn.purse.lack(loads.of_seats(seats)):
                    return seats
        return []

    def _grant(self, waiter: Waiter, shape: Shape, seats: Sequence[Seat], order_id: str = "") -> None:
        if passed := self._occupy(waiter, seats):
            self.plan.passed.update(dict.fromkeys(waiter.attempt_ids, passed))
        for (host, allocation), node in zip(seats, gangs.shapes_by_rank(shape) if shape.volumes else (), strict=False):
            chosen = self.plan.volume_ids[allocation.attempt_id] = volume_choice.chosen(node, host)
            self._market.shelf.take(chosen, host.id)
        claims = [Claim(instance_id=host.id, allocation=allocation) for host, allocation in seats]
        self.plan.gangs.append(Gang(claims=claims, order_id=order_id))

    def _occupy(self, waiter: Waiter, seats: Sequence[Seat]) -> Collection[str]:
        """Returns the users whom it passes."""
        now, passed = self._market.now, self._reservations.passed_by(seats, self._meter.purse(waiter.scope))
        for (host, allocation), attempt_id in zip(seats, waiter.attempt_ids, strict=True):
            allocation.attempt_id, load = attempt_id, loads.of_seats([(host, allocation)])
            ends_by = now + timedelta(seconds=waiter.longest) if waiter.longest else None
            place = waiter.scope, waiter.priority, waiter.sequence
            tenant = Tenant(attempt_id, "", *place, load, now, ends_by, waiter.preemptible, passed)
            self._floor.occupy(host, allocation, tenant)
            self._meter.take(waiter.scope, load)
        return passed

    def _make_room(self, turn: _Turn, *, can_order: bool) -> bool:
        """Preempts where that lets it start, and keeps the room for it meanwhile."""
        if not self._market.tenants.preemptible_in(turn.shape.project):
            return False
        search = preemption.Search(self._floor, self._findings, turn.waiter, turn.purse)
        if not (promise := search.best(turn.groups, turn.barred)):
            return False
        held = (each for host, _ in promise.seats for each in self._estate.allocations(host))
        leaving = (self._floor.leaving.get(each.attempt_id) for each in held)
        inherits = promise.victims or any(each and each.is_preempted for each in leaving)
        if can_order and not inherits:
            return False  # a run that stops of itself may take longer than a new machine
        self.plan.victims.update({victim.id: turn.waiter for victim in promise.victims})
        self._floor.evict(promise.victims)
        passed, first = self._occupy(turn.waiter, promise.seats), turn.waiter.attempt_ids[0]
        if not passed and (inherits or first in self._market.heirs):
            self.plan.heirs[first] = {host.id for host, _ in promise.seats}
        self._keep_volumes(turn.shape)
        return True

    def _await_quota(self, turn: _Turn, need: Load) -> bool:
        """It keeps no host meanwhile, and nothing of a quota that it could not use even then."""
        if not (lack := turn.purse.lack(need)):
            return False
        if turn.waiter.order_id in self._market.orders:
            self.plan.failed_orders.append((turn.waiter, Setback()))
        if lack.is_passing:
            scopes = [lack.scope] if lack.scope == turn.waiter.scope else scopes_of(*turn.waiter.scope)
            self._reserve(turn, frozenset(), Holding(scopes, need))
        return True

    def _reserve(self, turn: _Turn, host_ids: AbstractSet[str], earmark: Holding | None) -> None:
        if turn.shape.lets_others_pass:
            return

        def is_usable(group: Group, option: Option) -> bool:
            return self._floor.is_open(group, option) and not (turn.purse.spent and option[0].price)

        # A drained or silent host may take days, and so may a spent budget or a machine that is sold out.
        if gangs.can_cast(turn.groups, is_usable):
            self._reservations.add(Reservation(turn.waiter, turn.groups, host_ids, earmark))
            return
        order = self._market.orders.get(turn.waiter.order_id)
        is_stuck = turn.waiter.rent_after or turn.purse.spent or (order and order.over_limit)
        rents = turn.shape.may_rent and turn.shape.project in self._market.renting and not is_stuck
        self._reservations.add(Reservation(turn.waiter, (), host_ids, earmark if rents else None))

    def _take_delivery(self, waiter: Waiter, shape: Shape, order: Order) -> bool:
        """Returns whether that has settled the order, one way or the other."""
        seats, fewest_gpus = [], []
        for node, host_id in zip(gangs.shapes_by_rank(shape), order.instance_ids, strict=True):
            host = self._estate.roster.get(host_id)
            if host is None or host.status == InstanceStatus.provisioning:
                return False  # the watch of the hosts is behind that of the orders
            if host.caution:
                return False
            need = fit.need_of(node, host)
            if isinstance(need, str) or host.drained:
                why = need if isinstance(need, str) else "is drained"
                self.plan.failed_orders.append((waiter, Setback(f"`{host.name}` was rented for it, and {why}", 1)))
                return True
            if need is None or host.contact != Contact.reachable:
                return False
            if volume_choice.obstacle(node, host):
                self.plan.failed_orders.append((waiter, Setback()))
                return True
            free = fit.free_blocks(host, self._estate.allocations(host))
            if (allocation := fit.choose(node, need, host, free)) is None:
                return False
            seats.append((host, allocation))
            fewest_gpus.append(need.gpus)
        loads.trim(seats, fewest_gpus, purse := self._meter.purse(waiter.scope))
        if lack := purse.lack(loads.of_seats(seats)):
            self.plan.failed_orders.append((waiter, Setback(lack.why, int(lack.is_passing))))
        else:
            self._grant(waiter, shape, seats, order.id)
        return True

    def _await_coming(self, turn: _Turn) -> bool:
        def is_usable(group: Group, option: Option) -> object:
            return option[0].id in self._coming or self._seat(turn, group, option)

        cast = gangs.cast(loads.affordable(turn.groups, turn.purse), is_usable) if self._coming else None
        for _, (host, _) in cast or ():
            self._coming.discard(host.id)
            self._floor.close(host.id)
        if cast:
            self._meter.take(turn.waiter.scope, loads.least_rented(turn.shape))
        return bool(cast)

    def _order(self, turn: _Turn) -> None:
        if volume_choice.renting_obstacle(turn.shape):
            return
        on_hand = ordering.on_hand(turn.groups, lambda *node: self._seat(turn, *node))
        if turn.purse.price_left is not None:
            on_hand.spare_price = turn.purse.price_left
        placed = self._market.orders.get(turn.waiter.order_id)
        if placed is None or placed.on_hand != on_hand:
            self.plan.to_order.append((turn.waiter, turn.shape, on_hand))
        for spare in on_hand.spares:
            self._floor.close(spare.instance_id)
        self._keep_volumes(turn.shape)

    def _keep_for_rental(self, waiter: Waiter, shape: Shape) -> None:
        self._meter.take(waiter.scope, loads.least_rented(shape))
        self._keep_volumes(shape)

    def _keep_volumes(self, shape: Shape) -> None:
        self._market.shelf.take((each.id for need in shape.volumes for each in need.choices), ELSEWHERE)


def _awaited(groups: Sequence[Group]) -> AbstractSet[str]:
    """Leaves out fleets in which it also waits for a drained or silent host: that may take days."""
    if not (groups[0].shape.groups or groups[0].shape.volumes):
        return groups[0].places.keys()
    hosts = [host for group in groups for host, _ in group.options if not volume_choice.obstacle(group.shape, host)]
    fleets = {host.fleet for host in hosts}
    if groups[0].shape.groups:
        fleets = {fleet for fleet in fleets if _suffices(groups, fleet)}
    return {host.id for host in hosts if host.fleet in fleets}


def _suffices(groups: Sequence[Group], fleet: str) -> bool:
    return gangs.can_cast(groups, lambda _, option: option[0].fleet == fleet and is_open(option[0]))
