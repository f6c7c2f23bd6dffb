"""Decides how many replicas a group should have."""

import math
from datetime import datetime
from typing import NamedTuple

from moorage.api.jobs.v1.internal_pb2 import GroupState
from moorage.api.jobs.v1.service_spec_pb2 import ScalingMetric
from moorage.wire.replicas import span
from moorage.wire.times import as_datetime


class Load(NamedTuple):
    """A whole service's, over the group's window."""

    rps: float
    concurrency: float
    in_flight: int
    is_complete: bool
    """No part of the window went unreported."""


def desired_count(group: GroupState, load: Load, now: datetime) -> int:
    scaling = group.replicas.scaling
    value = load.rps if scaling.metric == ScalingMetric.SCALING_METRIC_RPS else load.concurrency
    is_used = bool(load.rps or load.concurrency or load.in_flight)  # each of the three can miss a request
    wanted = max(math.ceil(round(value / scaling.target, 9)), is_used)
    wanted = min(max(wanted, group.replicas.min), group.replicas.max)
    rested = now - as_datetime(group.scale_time)
    if wanted > group.desired:
        is_allowed = not group.desired or rested >= span(scaling, "scale_up_delay")
    else:
        is_allowed = load.is_complete and rested >= span(scaling, "scale_down_delay")
    return int(wanted) if is_allowed else group.desired
