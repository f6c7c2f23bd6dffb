"""Decides who starts where, and for whom a machine is rented."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from moorage.api.instances.v1.fleets_pb2 import Allocation, Instance
from moorage.api.instances.v1.internal_pb2 import Claim, Gang
from moorage.api.instances.v1.renting_pb2 import OnHand, Order
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus, OrderStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage_jobs import fit, gangs, ordering, verdicts, volume_choice
from moorage_jobs.eligibility import is_open
from moorage_jobs.gangs import Group, Option
from moorage_jobs.ordering import Setback
from moorage_jobs.queue import Queue, Waiter
from moorage_jobs.volume_choice import ELSEWHERE, Shelf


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


@dataclass
class Plan:
    gangs: list[Gang] = field(default_factory=list)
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


def plan(
    queue: Queue, hosts: Collection[Instance], released: Collection[str] = (), market: Market | None = None
) -> Plan:
    """Goes down the queue in order. A waiter that must wait keeps later ones off every host that it could use."""
    lines, market = queue.lines(), market or Market()
    if not (lines or market.orders):
        return Plan()
    planner = _Planner(hosts, released, market)
    committed = {order.id for order in market.orders.values() if planner.follow(order, queue)}
    lines = {shape: (each for each in line if each.order_id not in committed) for shape, line in lines.items()}
    heads = [head for line in lines.values() if (head := next(line, None))]
    heapq.heapify(heads)
    while heads:
        waiter = heapq.heappop(heads)
        if planner.serve(waiter, lines[waiter.shape]) and (behind := next(lines[waiter.shape], None)):
            heapq.heappush(heads, behind)
    return planner.plan


class _Planner:
    def __init__(self, hosts: Collection[Instance], released: Collection[str], market: Market) -> None:
        self.plan = Plan()
        self._hosts = hosts
        self._market = market
        self._room = {
            host.id: fit.free_blocks(host, [held for held in host.allocations if held.attempt_id not in released])
            for host in hosts
            if is_open(host) and host.id not in market.settling
        }
        # Hosts that will take a job in a moment, so that renting another would be a waste.
        self._coming = {*market.settling, *(host.id for host in hosts if _is_rented_for_all(host))}
        self._known: dict[bytes, tuple[Shape, list[Group]]] = {}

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
                self._keep_volumes(shape)
        elif volume_choice.renting_obstacle(shape):
            self.plan.failed_orders.append((waiter, Setback()))
        elif order.status == OrderStatus.renting:
            self._keep_volumes(shape)
        else:
            return False
        return True

    def serve(self, waiter: Waiter, behind: Iterator[Waiter]) -> bool:
        """Returns whether the next of its line gets a turn."""
        shape, groups = self._groups_of(waiter)
        if self._market.shelf.is_blind_to(shape):
            return False
        if claims := self._claims(groups):
            self._grant(waiter, shape, claims)
            return True
        fits_ever = gangs.cast(groups, lambda *_: True) is not None
        rents = shape.may_rent and shape.project in self._market.renting
        # The list of those who rent may be a moment old, so no run is given up without one order.
        is_doubtful = shape.may_rent and not fits_ever and not waiter.rent_round
        can_order = (rents or is_doubtful) and not ordering.obstacle(shape)
        if can_order and self._await_coming(groups):
            return True
        if can_order and waiter.rent_after and waiter.rent_after > self._market.now:
            self.plan.next_order_at = min(waiter.rent_after, self.plan.next_order_at or waiter.rent_after)
        elif can_order:
            self._order(waiter, shape, groups)
            fits_ever = True
        if fits_ever:
            for host_id in () if shape.lets_others_pass else _awaited(groups):
                self._room.pop(host_id, None)
            return False
        why = verdicts.refusal(shape, self._hosts, waiter.rent_problem if rents else "", rents=rents)
        self.plan.hopeless.extend((member, why) for member in (waiter, *(() if can_order else behind)))
        return can_order

    @cached_property
    def _by_id(self) -> dict[str, Instance]:
        return {host.id: host for host in self._hosts}

    def _groups_of(self, waiter: Waiter) -> tuple[Shape, list[Group]]:
        if waiter.shape in self._known:
            return self._known[waiter.shape]
        shape = self._market.shelf.resolve(waiter.shape)
        found = shape, gangs.groups_of(shape, self._hosts)
        if not shape.volumes:  # which each placement changes
            self._known[waiter.shape] = found
        return found

    def _share(self, group: Group, option: Option) -> Allocation | None:
        host, need = option
        if not (need and self._room.get(host.id)) or volume_choice.obstacle(group.shape, host):
            return None
        return fit.choose(group.shape, need, host, self._room[host.id])

    def _claims(self, groups: Sequence[Group]) -> list[Claim]:
        room = self._room
        if not groups[0].shape.groups:  # the fullest host that has room, which keeps whole hosts free

            def rank(option: Option) -> tuple[bool, float, int]:
                free = len(room[option[0].id])
                return free == option[0].blocks, option[0].rental.offer.price, free

            for option in sorted((option for option in groups[0].options if room.get(option[0].id)), key=rank):
                if allocation := self._share(groups[0], option):
                    return [Claim(instance_id=option[0].id, allocation=allocation)]
            return []
        cast = gangs.cast(groups, self._share) or ()
        return [Claim(instance_id=option[0].id, allocation=self._share(group, option)) for group, option in cast]

    def _grant(self, waiter: Waiter, shape: Shape, claims: Sequence[Claim], order_id: str = "") -> None:
        for claim, attempt_id in zip(claims, waiter.attempt_ids, strict=True):
            claim.allocation.attempt_id = attempt_id
            if free := self._room.get(claim.instance_id):
                self._room[claim.instance_id] = [each for each in free if each not in claim.allocation.blocks]
        for claim, node in zip(claims, gangs.shapes_by_rank(shape) if shape.volumes else (), strict=False):
            host = self._by_id[claim.instance_id]
            chosen = self.plan.volume_ids[claim.allocation.attempt_id] = volume_choice.chosen(node, host)
            self._market.shelf.take(chosen, host.id)
        self.plan.gangs.append(Gang(claims=claims, order_id=order_id))

    def _take_delivery(self, waiter: Waiter, shape: Shape, order: Order) -> bool:
        """Returns whether that has settled the order, one way or the other."""
        claims = []
        for node, host_id in zip(gangs.shapes_by_rank(shape), order.instance_ids, strict=True):
            host = self._by_id.get(host_id)
            if host is None or host.status == InstanceStatus.provisioning:
                return False  # the watch of the hosts is behind that of the orders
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
            if (allocation := fit.choose(node, need, host, fit.free_blocks(host, host.allocations))) is None:
                return False
            claims.append(Claim(instance_id=host_id, allocation=allocation))
        self._grant(waiter, shape, claims, order.id)
        return True

    def _await_coming(self, groups: Sequence[Group]) -> bool:
        def is_usable(group: Group, option: Option) -> object:
            return option[0].id in self._coming or self._share(group, option)

        cast = gangs.cast(groups, is_usable) if self._coming else None
        for _, (host, _) in cast or ():
            self._coming.discard(host.id)
            self._room.pop(host.id, None)
        return bool(cast)

    def _order(self, waiter: Waiter, shape: Shape, groups: Sequence[Group]) -> None:
        if volume_choice.renting_obstacle(shape):
            return
        on_hand, placed = ordering.on_hand(groups, self._share), self._market.orders.get(waiter.order_id)
        if placed is None or placed.on_hand != on_hand:
            self.plan.to_order.append((waiter, shape, on_hand))
        for spare in on_hand.spares:
            self._room.pop(spare.instance_id, None)
        self._keep_volumes(shape)

    def _keep_volumes(self, shape: Shape) -> None:
        self._market.shelf.take((each.id for need in shape.volumes for each in need.choices), ELSEWHERE)


def _is_rented_for_all(host: Instance) -> bool:
    """It is on its way up, for its fleet and not for a run."""
    is_up = host.status in (InstanceStatus.provisioning, InstanceStatus.idle)
    return bool(host.order_id) and is_up and not host.rental.HasField("idle_duration")


def _awaited(groups: Sequence[Group]) -> set[str]:
    """Leaves out fleets in which it also waits for a drained or silent host: that may take days."""
    hosts = [host for group in groups for host, _ in group.options if not volume_choice.obstacle(group.shape, host)]
    fleets = {host.fleet for host in hosts}
    if groups[0].shape.groups:
        fleets = {fleet for fleet in fleets if _suffices(groups, fleet)}
    return {host.id for host in hosts if host.fleet in fleets}


def _suffices(groups: Sequence[Group], fleet: str) -> bool:
    return gangs.cast(groups, lambda _, option: option[0].fleet == fleet and is_open(option[0])) is not None
