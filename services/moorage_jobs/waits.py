"""What keeps a queued run from starting: in each fleet, and all in all."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.runs_pb2 import Candidate, FleetVerdict
from moorage.api.jobs.v1.states_pb2 import Cause
from moorage.units import capitalized
from moorage_jobs import gangs, ordering, verdicts, volume_choice
from moorage_jobs.estate import Estate
from moorage_jobs.roster import Survey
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
    estate: Estate
    purse: Purse
    has_cloud: bool
    renting: Renting

    @cached_property
    def wait(self) -> Wait:
        survey = self.estate.roster.survey(self.shape)
        lack, rental = self._lack_on(survey), self._rental()
        if rental and rental.cause in (Cause.quota, Cause.budget) and (lack or not survey.fits_ever):
            return rental
        if lack and not rental:
            return Wait(lack.cause, lack.why)
        problem, is_resting, _ = self.renting
        message = verdicts.waiting_for(self.shape, self.estate, problem, rents=self.has_cloud, is_resting=is_resting)
        own = self._cause_in(self.estate) if survey.able or not rental else Cause.hardware
        return Wait(rental.cause if rental and own not in (Cause.turn, Cause.busy) else own, message)

    def fleets(self, pending: Wait | None) -> list[FleetVerdict]:
        """What a run is pending for comes before all that may pass."""
        members: defaultdict[str, list[Instance]] = defaultdict(list)
        for host in self.estate.roster.survey(self.shape).hosts:
            members[host.fleet].append(host)
        waits = [(fleet, self._in(self.estate.only(hosts))) for fleet, hosts in sorted(members.items())]
        if rental := self._rental():
            waits.append(("", rental))
        told = ((fleet, wait if wait.cause in _NEVER else pending or wait) for fleet, wait in waits)
        return [FleetVerdict(fleet=fleet, cause=wait.cause, reason=wait.message) for fleet, wait in told]

    def candidates(self) -> Iterator[Candidate]:
        return verdicts.candidates(self.shape, self.estate)

    def _in(self, estate: Estate) -> Wait:
        survey, cause = estate.roster.survey(self.shape), self._cause_in(estate)
        if survey.fits_ever:
            if lack := self._lack_on(survey):
                return Wait(cause, lack.why)
            within_means = loads.affordable(survey.groups, self.purse)
            estate = estate.only(host for group in within_means for host, _ in group.options)
        return Wait(cause, verdicts.summary(self.shape, estate))

    def _cause_in(self, estate: Estate) -> Cause.Enum.ValueType:
        survey = estate.roster.survey(self.shape)
        if not survey.fits_ever:
            causes = (each.cause for each in verdicts.candidates(self.shape, estate) if each.cause in _NEVER)
            return min(causes, key=_NEARNESS.index, default=Cause.hardware)
        if lack := self._lack_on(survey):
            return lack.cause
        roomy = loads.affordable([group.among(estate.vacancies.keys()) for group in survey.groups], self.purse)
        return Cause.turn if gangs.can_cast(roomy, partial(verdicts.has_room, estate)) else Cause.busy

    def _lack_on(self, survey: Survey) -> Lack | None:
        need = survey.least if self.purse.accounts else None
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
