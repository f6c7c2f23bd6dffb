"""Chooses who makes room for a run: the fewest jobs, then the lowest priorities, then the least lost work."""

from collections.abc import Collection, Iterable, Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from moorage.api.instances.v1.fleets_pb2 import Allocation
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage_jobs import gangs
from moorage_jobs.gangs import Cast, Group, Option
from moorage_jobs.queue import Waiter
from moorage_jobs.sharing import loads
from moorage_jobs.sharing.floor import Floor, Occupant
from moorage_jobs.sharing.loads import Seat
from moorage_jobs.sharing.quotas import Lack, Purse, scopes_of
from moorage_jobs.sharing.tenants import Tenant


class Cost(NamedTuple):
    jobs: float
    priority: int
    lost_work: float


class Promise(NamedTuple):
    """Room that a run will have once its victims, and those who are leaving already, have gone."""

    seats: list[Seat]
    victims: list[Tenant]
    """Whole gangs."""


class _Finding(NamedTuple):
    """The best victims on one host, for as long as these are its occupants."""

    shape: Shape
    """Kept, so that no other gets its identity."""
    occupants: Sequence[Occupant]
    place: tuple[str, int] | None
    """Set if it holds for that place in the queue alone."""
    victims: list[Tenant]
    rank: tuple[Cost, str, int] | None


Findings = dict[tuple[int, int, str], _Finding]
"""By a shape's identity, a priority and a host, so that a line of waiters searches each host once."""


class Search:
    """For one waiter."""

    def __init__(self, floor: Floor, findings: Findings, waiter: Waiter, purse: Purse) -> None:
        self._floor = floor
        self._findings = findings
        self._waiter = waiter
        self._purse = purse.counting((each.holding for each in floor.leaving.values()), -1)

    def best(self, groups: Sequence[Group], barred: AbstractSet[str]) -> Promise | None:
        def rank(group: Group, option: Option) -> tuple[Cost, str, int] | None:
            is_usable = option[0].id not in barred and self._floor.is_open(group, option)
            return self._finding(group, option).rank if is_usable else None

        ranked = gangs.ranked(loads.affordable(groups, self._relieved(self._candidates())), rank)
        promises = filter(None, map(self._promise, gangs.casts(ranked, lambda *_: True)))
        return min(promises, key=lambda promise: self._cost(promise.victims), default=None)

    def _finding(self, group: Group, option: Option) -> _Finding:
        host, waiter = option[0], self._waiter
        occupants, key = self._floor.occupants(host), (id(group.shape), waiter.priority, host.id)
        known, place = self._findings.get(key), (waiter.user, waiter.sequence)
        if not (known and known.occupants is occupants and known.place in (None, place)):
            victims, rank = self._fewest(group, option), None
            if victims is not None:  # the nodes of one victim stand together, and the fullest host spares the others
                free = host.blocks - sum(each.blocks for each in occupants)
                rank = self._cost(victims, several=True), victims[0].run_id if victims else "", free
            only_for = place if any(each.tenant.passed for each in occupants) else None
            known = self._findings[key] = _Finding(group.shape, occupants, only_for, victims or [], rank)
        return known

    def _may_go(self, tenant: Tenant) -> bool:
        """One that this plan has just let in was ahead in the queue."""
        is_staying = tenant.id in self._floor.tenants and tenant.id not in self._floor.leaving
        return is_staying and tenant.scope[0] == self._waiter.scope[0] and tenant.yields_to(self._waiter)

    def _candidates(self) -> Iterable[Tenant]:
        return filter(self._may_go, self._floor.tenants.preemptible_in(self._waiter.scope[0]))

    def _relieved(self, victims: Iterable[Tenant]) -> Purse:
        return self._purse.counting((each.holding for each in victims), -1)

    def _whole(self, victims: Iterable[Tenant]) -> list[Tenant]:
        nodes = {node.id: node for victim in victims for node in self._floor.tenants.gang_of(victim)}
        return [node for node in nodes.values() if node.id not in self._floor.leaving]

    def _cost(self, victims: Collection[Tenant], *, several: bool = False) -> Cost:
        """With `several`, these are one host's victims, and a gang's end may serve each of the waiter's nodes."""
        whole, served = self._whole(victims), len(self._waiter.attempt_ids) if several else 1
        work = sum((self._floor.now - each.since).total_seconds() * max(1, each.load.gpus) for each in whole)
        jobs = max(len(victims), len(whole) / served)
        return Cost(jobs, max((each.priority for each in whole), default=-1), work)

    def _seat_without(self, group: Group, option: Option, victims: Collection[Tenant]) -> Allocation | None:
        gone = {victim.id for victim in victims}
        return self._floor.seat_beside(group, option, lambda tenant: tenant.id not in gone)

    def _fewest(self, group: Group, option: Option) -> list[Tenant] | None:
        if self._seat_without(group, option, ()):
            return []
        occupants = self._floor.occupants(option[0])
        candidates = [each for each in occupants if self._may_go(each.tenant)]
        candidates.sort(key=lambda each: self._cost([each.tenant]))
        everyone = [each.tenant for each in candidates]
        if not (everyone and (seat := self._seat_without(group, option, everyone))):
            return None
        short = len(seat.blocks) - option[0].blocks + sum(each.blocks for each in occupants)
        if self._seat_without(group, option, victims := _covering(candidates, short)):
            return victims
        for dearest in everyone[::-1]:  # the host's blocks differ, so counting them was not enough
            if self._seat_without(group, option, rest := [each for each in everyone if each is not dearest]):
                everyone = rest
        return everyone

    def _promise(self, cast: Cast) -> Promise | None:
        victims = self._whole(each for node in cast for each in self._finding(*node).victims)
        seats = [(option[0], seat) for group, option in cast if (seat := self._seat_without(group, option, victims))]
        fewest = [need.gpus for _, (_, need) in cast if need]
        need = loads.of_seats(seats)._replace(gpus=sum(fewest))
        while lack := self._relieved(victims).lack(need):
            if not (more := self._for_quota(lack, victims)):
                return None
            victims += self._whole([more])
        loads.trim(seats, fewest, self._relieved(victims))
        return Promise(seats, victims)

    def _for_quota(self, lack: Lack, victims: Collection[Tenant]) -> Tenant | None:
        """The cheapest that is enough alone, or else the largest."""

        def relief(tenant: Tenant) -> float:
            load = loads.total(node.load for node in self._whole([tenant]))
            return min(1, load.gpus / lack.excess.gpus if lack.excess.gpus else load.price / lack.excess.price)

        within = (each for each in self._candidates() if lack.scope in scopes_of(*each.scope) and each not in victims)
        useful = filter(relief, within) if lack.is_passing else ()
        return min(useful, key=lambda each: (-relief(each), self._cost([each])), default=None)


def _covering(candidates: Sequence[Occupant], short: int) -> list[Tenant]:
    """The fewest whose blocks add up to what is short. Among those, the earliest candidates that can do it."""

    def largest(among: Sequence[Occupant], count: int) -> int:
        return sum(sorted((each.blocks for each in among), reverse=True)[:count])

    count = next((count for count in range(len(candidates)) if largest(candidates, count) >= short), len(candidates))
    victims, end = [], len(candidates)
    for left in range(count, 0, -1):
        end = next((last for last in range(left - 1, end) if largest(candidates[: last + 1], left) >= short), end - 1)
        victims.append(candidates[end].tenant)
        short -= candidates[end].blocks
    return victims
