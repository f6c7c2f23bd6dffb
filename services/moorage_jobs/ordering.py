"""What a run asks of the instances service when no host is free for it."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from moorage.api.common.v1.venue_pb2 import SpotPolicy
from moorage.api.instances.v1.renting_pb2 import OnHand, OrderSpec, Spare
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.renting import Clash, overlap
from moorage_jobs import specs, volume_choice
from moorage_jobs.eligibility import needs_of
from moorage_jobs.gangs import Group, Option
from moorage_jobs.policy import Policy
from moorage_jobs.workloads import nodes_of, workload_of

PAUSES = (15, 30, 60, 120, 300)
MAX_WASTED_MACHINES = 2
NO_MORE = datetime(9000, 1, 1, tzinfo=UTC)


class Setback(NamedTuple):
    """The end of an order that its run has nothing from."""

    why: str = ""
    """Empty if the run withdraws it."""
    wasted_machines: int = 0


def order_id(attempt_id: str, rent_round: int) -> str:
    """After a failure a run orders again, under a new id."""
    return f"{attempt_id}/{rent_round}"


def attempt_of(order_id: str) -> str:
    return order_id.partition("/")[0]


def next_order_at(now: datetime, rent_round: int, wasted_machines: int) -> datetime:
    """A refusal is free. A machine that is of no use is not, and the next would most likely be the same."""
    pause = timedelta(seconds=PAUSES[min(rent_round, len(PAUSES) - 1)])
    return now + pause if wasted_machines < MAX_WASTED_MACHINES else NO_MORE


def obstacle(shape: Shape) -> str:
    """Why no machine could ever be rented for it, as far as its volumes say."""
    if not volume_choice.can_be_rented_for(shape):
        return "a rented one can mount only disks that share a zone, and no folders"
    try:
        overlap(shape.venue, volume_choice.venue_for(shape))
    except Clash as clash:
        return f"`{clash}` rules out where its volumes are"
    return ""


def on_hand(groups: Sequence[Group], is_free: Callable[[Group, Option], object]) -> OnHand:
    fitting = {host.id: host.fleet for group in groups for host, _ in group.options if host.HasField("rental")}
    spares: dict[str, Spare] = {}
    for index, group in enumerate(groups if groups[0].shape.groups else ()):
        for option in group.options:
            if option[0].id in fitting and is_free(group, option):
                spares.setdefault(option[0].id, Spare(instance_id=option[0].id)).groups.append(index)
    return OnHand(spares=[spares[key] for key in sorted(spares)], fitting=Counter(fitting.values()))


def order_for(spec: RunSpec, shape: Shape, hosts: OnHand, policy: Policy) -> OrderSpec:
    """`obstacle` must have found nothing."""
    venue = overlap(shape.venue, volume_choice.venue_for(shape))
    if not (venue.spot_policy or spec.fleets):
        venue.spot_policy = SpotPolicy.SPOT_POLICY_ON_DEMAND
    return OrderSpec(
        project=shape.project,
        run=spec.name or "run",
        fleets=spec.fleets,
        groups=nodes_of(spec, shape),
        venue=venue,
        capabilities=specs.capabilities_of(spec),
        idle_duration=spec.idle_duration,
        tags=spec.tags,
        on_hand=hosts,
        needs=needs_of(shape),
        workload=workload_of(spec, shape, policy),
    )
