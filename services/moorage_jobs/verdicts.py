"""What each host means to a run, in plain words."""

from collections.abc import Collection, Sequence
from functools import partial

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.runs_pb2 import Candidate, Placement, Verdict
from moorage.api.jobs.v1.states_pb2 import Cause
from moorage.units import count_of
from moorage_jobs import eligibility, fit, gangs, ordering, volume_choice

HOSTS_NAMED = 5


def candidates(shape: Shape, hosts: Collection[Instance]) -> list[Candidate]:
    """For each of the project's hosts, best first."""
    shapes = [node for node, _ in gangs.node_shapes(shape)]
    found = (
        min((_candidate(node, host) for node in shapes), key=lambda candidate: candidate.verdict)
        for host in hosts
        if host.project == shape.project and not eligibility.is_bespoke(host)
    )
    return sorted(found, key=lambda candidate: (candidate.verdict, candidate.placement.instance))


def can_ever_fit(shape: Shape, hosts: Collection[Instance]) -> bool:
    return gangs.cast(gangs.groups_of(shape, hosts), lambda *_: True) is not None


def refusal(shape: Shape, hosts: Collection[Instance], rent_problem: str, *, rents: bool) -> str:
    """For a run that no host can ever fit."""
    if missing := volume_choice.missing(shape):
        return f"No capacity: the run needs {missing}"
    if not (problem := rent_problem or (ordering.obstacle(shape) if rents else "")):
        return summary(shape, hosts)
    staying = [host for host in hosts if host.project == shape.project and host.status != InstanceStatus.terminating]
    staying = [host for host in staying if not eligibility.is_bespoke(host)]
    return f"No machine can be had: {problem}" + f". {summary(shape, staying)}" * bool(staying)


def waiting_for(shape: Shape, hosts: Collection[Instance], rent_problem: str, *, rents: bool, is_resting: bool) -> str:
    """For a run in the queue. It rests between a failed order and the next."""
    rents = rents and shape.may_rent
    if can_ever_fit(shape, hosts):
        return summary(shape, hosts) + f". No machine can be had: {rent_problem}" * bool(rent_problem and rents)
    if not rents or is_resting or ordering.obstacle(shape):
        return refusal(shape, hosts, rent_problem * rents, rents=rents)
    delay = volume_choice.renting_obstacle(shape) or rent_problem
    return f"Waiting to rent a machine: {delay}" if delay else "Looking for a machine to rent"


def summary(shape: Shape, hosts: Collection[Instance]) -> str:
    """One sentence on why a run does not start."""
    if not (ranked := candidates(shape, hosts)):
        return "No capacity: the project has no host"
    free, later, never = (
        [candidate for candidate in ranked if candidate.verdict == verdict]
        for verdict in (Verdict.VERDICT_FREE, Verdict.VERDICT_LATER, Verdict.VERDICT_NEVER)
    )
    nodes = sum(group.nodes for group in shape.groups) or 1
    if not can_ever_fit(shape, hosts):
        lack = [f"no fleet has the {nodes} hosts that the run's nodes need"] if nodes > 1 else []
        return f"No capacity: {'; '.join([*lack, *_reasons(never)])}"
    if len(free) >= nodes or not later:
        return "Waiting for its turn in the queue"
    return f"Waiting for {f'{nodes} hosts at once' if nodes > 1 else 'a host'}: {'; '.join(_reasons(later))}"


def _reasons(ranked: Sequence[Candidate]) -> list[str]:
    reasons = [f"`{candidate.placement.instance}` {candidate.reason}" for candidate in ranked[:HOSTS_NAMED]]
    return reasons + [f"and {count_of(len(ranked) - HOSTS_NAMED, 'more host')}"] * (len(ranked) > HOSTS_NAMED)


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
