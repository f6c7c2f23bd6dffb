"""Limits and defaults that both ends of a call count on."""

from __future__ import annotations

from datetime import timedelta

from moorage.api.jobs.v1.spec_pb2 import RunSpec

MAX_FRAMES = 1000
MAX_POINTS = 10_000
MAX_COST_RUNS = 1000
MAX_COST_LINES = 200_000
FEWEST_SAMPLES = 3
"""In the window of a `utilization_policy`."""
DELIVERY_PATIENCE = timedelta(minutes=30)
"""How long a host on its way out may take to hand over its jobs' output."""
DEFAULT_RETRY_WINDOW = timedelta(hours=1)
DEFAULT_STOP_GRACE = timedelta(seconds=10)


def stop_grace_of(spec: RunSpec) -> timedelta:
    return spec.stop_grace.ToTimedelta() if spec.HasField("stop_grace") else DEFAULT_STOP_GRACE
