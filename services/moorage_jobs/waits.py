"""What keeps a queued run from starting: in each fleet, and all in all."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.runs_pb2 import Candidate, FleetVerdict
from moorage.api.jobs.v1.states_pb2 import Cause
from moorage.units import capitalized
from moorage_jobs import eligibility, fit, gangs, ordering, verdicts, volume_choice
from moorage_jobs.gangs import Group, Option
from moorage_jobs.sharing import loads
from moorage_jobs.sharing.quotas import Lack, Purse

# From the nearest to a start to the farthest.
_NEARNESS = (Cause.turn, Cause.busy, Cause.quota, Cause.budget, Cause.price, Cause.rules, Cause.hardware)
_NEVER = _NEARNESS[4:]


class Wait(NamedTuple):
    cause: Cause.Enum.ValueType
    message: str


class Renting(NamedTuple):
    """How its last order went."""

    problem: str = ""
    is_resting: bool = False
    is_over_quota: bool = False


@dataclass(frozen=True)
class Situation:
    shape: Shape
    hosts: Collection[Instance]
    purse: Purse
    has_cloud: bool
    renting: Renting

    @cached_property
    def wait(self) -> Wait:
        groups = gangs.groups_of(self.shape, self.hosts)
        lack, rental = self._lack_on(groups), self._rental()
        if rental and rental.cause in (Cause.quota, Cause.budget) and (lack or not gangs.cast(groups, _any)):
            return rental
        if lack and not rental:
            return Wait(lack.cause, lack.why)
        problem, is_resting, _ = self.renting
        message = verdicts.waiting_for(self.shape, self.hosts, problem, rents=self.has_cloud, is_resting=is_resting)
        own = self._in(self.hosts).cause if any(group.options for group in groups) or not rental else Cause.hardware
        return Wait(rental.cause if rental and own not in (Cause.turn, Cause.busy) else own, message)

    def fleets(self, pending: Wait | None) -> list[FleetVerdict]:
        """What a run is pending for comes before all that may pass."""
        members: defaultdict[str, list[Instance]] = defaultdict(list)
        for host in self.hosts:
            if host.project == self.shape.project and not eligibility.is_bespoke(host):
                members[host.fleet].append(host)
        waits = [(fleet, self._in(hosts)) for fleet, hosts in sorted(members.items())]
        if rental := self._rental():
            waits.append(("", rental))
        told = ((fleet, wait if wait.cause in _NEVER else pending or wait) for fleet, wait in waits)
        return [FleetVerdict(fleet=fleet, cause=wait.cause, reason=wait.message) for fleet, wait in told]

    def candidates(self) -> list[Candidate]:
        return verdicts.candidates(self.shape, self.hosts)

    def _in(self, hosts: Collection[Instance]) -> Wait:
        groups = gangs.groups_of(self.shape, hosts)
        if not gangs.cast(groups, _any):
            causes = (each.cause for each in verdicts.candidates(self.shape, hosts) if each.cause in _NEVER)
            return Wait(min(causes, key=_NEARNESS.index, default=Cause.hardware), verdicts.summary(self.shape, hosts))
        if lack := self._lack_on(groups):
            return Wait(lack.cause, lack.why)
        usable = loads.affordable(groups, self.purse)
        within_means = {host.id: host for group in usable for host, _ in group.options}.values()
        return Wait(
            Cause.turn if gangs.cast(usable, _has_room) else Cause.busy, verdicts.summary(self.shape, within_means)
        )

    def _lack_on(self, groups: list[Group]) -> Lack | None:
        need = loads.least_on_hosts(groups) if self.purse.accounts else None
        return self.purse.lack(need) if need else None

    def _rental(self) -> Wait | None:
        if not (self.has_cloud and self.shape.may_rent) or ordering.obstacle(self.shape):
            return None
        if lack := self.purse.lack(loads.least_rented(self.shape)):
            return Wait(lack.cause, lack.why)
        if self.purse.spent:
            return Wait(Cause.budget, self.purse.spent)
        problem = volume_choice.renting_obstacle(self.shape) or self.renting.problem
        cause = Cause.quota if self.renting.is_over_quota else Cause.renting
        return Wait(cause, capitalized(problem) or "Looking for a machine to rent")


def _any(group: Group, option: Option) -> bool:
    return True


def _has_room(group: Group, option: Option) -> object:
    host, need = option
    is_open = eligibility.is_open(host) and not volume_choice.obstacle(group.shape, host)
    return need and is_open and fit.choose(group.shape, need, host, fit.free_blocks(host, host.allocations))
