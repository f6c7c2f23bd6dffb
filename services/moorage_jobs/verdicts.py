"""What each host means to a run, in plain words."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.runs_pb2 import Candidate, Placement, Verdict
from moorage.api.jobs.v1.states_pb2 import Cause
from moorage.units import count_of
from moorage_jobs import eligibility, fit, ordering, volume_choice
from moorage_jobs.estate import Estate
from moorage_jobs.gangs import Group, Option
from moorage_jobs.roster import Survey

HOSTS_NAMED = 5


def candidates(shape: Shape, estate: Estate) -> Iterator[Candidate]:
    """For each of the project's hosts, best first."""
    survey = estate.roster.survey(shape)
    free = set(_free(survey, estate))
    able = sorted(survey.able.values(), key=lambda host: host.id not in free)
    return (_best(survey, host, estate) for host in chain(able, _unable(survey)))


def has_room(estate: Estate, group: Group, option: Option) -> bool:
    host, need = option
    if not (need and (free := estate.vacancies.get(host.id))) or volume_choice.obstacle(group.shape, host):
        return False
    return fit.choose(group.shape, need, host, free) is not None


def refusal(shape: Shape, estate: Estate, rent_problem: str, *, rents: bool) -> str:
    """For a run that no host can ever fit."""
    if missing := volume_choice.missing(shape):
        return f"No capacity: the run needs {missing}"
    if not (problem := rent_problem or (ordering.obstacle(shape) if rents else "")):
        return summary(shape, estate)
    staying = [host for host in estate.roster.survey(shape).hosts if host.status != InstanceStatus.terminating]
    return f"No machine can be had: {problem}" + f". {summary(shape, estate.only(staying))}" * bool(staying)


def waiting_for(shape: Shape, estate: Estate, rent_problem: str, *, rents: bool, is_resting: bool) -> str:
    """For a run in the queue. It rests between a failed order and the next."""
    rents = rents and shape.may_rent
    if estate.roster.survey(shape).fits_ever:
        return summary(shape, estate) + f". No machine can be had: {rent_problem}" * bool(rent_problem and rents)
    if not rents or is_resting or ordering.obstacle(shape):
        return refusal(shape, estate, rent_problem * rents, rents=rents)
    delay = volume_choice.renting_obstacle(shape) or rent_problem
    return f"Waiting to rent a machine: {delay}" if delay else "Looking for a machine to rent"


def summary(shape: Shape, estate: Estate) -> str:
    """One sentence on why a run does not start."""
    survey, nodes = estate.roster.survey(shape), sum(group.nodes for group in shape.groups) or 1

    def reasons(hosts: Iterator[Instance], count: int) -> list[str]:
        named = [
            f"`{host.name}` {_reason(survey, estate.known[host.id], estate)}" for host in islice(hosts, HOSTS_NAMED)
        ]
        return named + [f"and {count_of(count - HOSTS_NAMED, 'more host')}"] * (count > HOSTS_NAMED)

    if not survey.hosts:
        return "No capacity: the project has no host"
    if not survey.fits_ever:
        lack = [f"no fleet has the {nodes} hosts that the run's nodes need"] if nodes > 1 else []
        return f"No capacity: {'; '.join(lack + reasons(_unable(survey), len(survey.hosts) - len(survey.able)))}"
    free = set(islice(_free(survey, estate), nodes))
    if len(free) == nodes:
        return "Waiting for its turn in the queue"
    later = reasons((host for host in survey.able.values() if host.id not in free), len(survey.able) - len(free))
    return f"Waiting for {f'{nodes} hosts at once' if nodes > 1 else 'a host'}: {'; '.join(later)}"


def _free(survey: Survey, estate: Estate) -> Iterator[str]:
    """The hosts that could take one of its nodes now."""
    for host_id in survey.able.keys() & estate.vacancies.keys():
        own = (group for group in survey.groups if host_id in group.places)
        if any(has_room(estate, group, group.options[group.places[host_id]]) for group in own):
            yield host_id


def _unable(survey: Survey) -> Iterator[Instance]:
    return (host for host in survey.hosts if host.id not in survey.able)


def _reason(survey: Survey, host: Instance, estate: Estate) -> str:
    """Every queued run on a page names the same few hosts."""
    said = survey.reasons.get(host.id)
    if said is None or said[0] is not host:
        said = survey.reasons[host.id] = host, _best(survey, host, estate).reason
    return said[1]


def _best(survey: Survey, host: Instance, estate: Estate) -> Candidate:
    return min((_candidate(group.shape, estate.known[host.id]) for group in survey.groups), key=attrgetter("verdict"))


def _candidate(shape: Shape, host: Instance) -> Candidate:
    placement = Placement(instance_id=host.id, instance=host.name, fleet=host.fleet)
    need, later = fit.need_of(shape, host), partial(Candidate, verdict=Verdict.VERDICT_LATER, cause=Cause.busy)
    if need is None:
        return later(placement=placement, reason="has not reported yet")
    if isinstance(need, str):
        return Candidate(placement=placement, verdict=Verdict.VERDICT_NEVER, reason=need, cause=_bar(shape, host))
    free = fit.free_blocks(host, host.allocations)
    now = fit.choose(shape, need, host, free)
    allocation = now or fit.choose(shape, need, host, range(host.blocks))
    assert allocation is not None
    placement = fit.placement_of(shape, host, allocation)
    if (busy := volume_choice.obstacle(shape, host)) or not eligibility.is_open(host):
        closed = "is kept for another run" if host.order_id else "is drained"
        closed = "is left alone after a restore (see `moorage strangers`)" if host.caution else closed
        reason = f"would do, but {busy}" if busy else closed if host.contact == Contact.reachable else "is unreachable"
        return later(placement=placement, reason=reason)
    reason = f"has {len(free)} of {count_of(host.blocks, 'block')} free"
    if now:
        return Candidate(placement=placement, verdict=Verdict.VERDICT_FREE, reason=reason, cause=Cause.turn)
    reason += f", and the run needs {placement.blocks}"
    if need.gpus:
        reason += f" with {count_of(need.gpus, 'GPU')}"
    return later(placement=placement, reason=reason)


def _bar(shape: Shape, host: Instance) -> Cause.Enum.ValueType:
    if eligibility.excluding_key_of(shape, host) == "max_price":
        return Cause.price
    return (
        Cause.rules if eligibility.access_problem(shape, host) or volume_choice.never(shape, host) else Cause.hardware
    )
