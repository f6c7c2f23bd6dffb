"""Decides whether a job has left a GPU idle for the whole window of its `utilization_policy`."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from moorage.api.jobs.v1.spec_pb2 import UtilizationPolicy
from moorage.api.metrics.v1.agent_pb2 import Sample
from moorage.units import format_duration
from moorage.wire.bounds import FEWEST_SAMPLES
from moorage_metrics.policy import Policy

Timed = tuple[datetime, Sample]


class Idle(NamedTuple):
    message: str


def reach_of(rule: UtilizationPolicy, policy: Policy) -> timedelta:
    """How far back `judge` needs samples."""
    return rule.time_window.ToTimedelta() + policy.max_gap * 2


def judge(
    samples: Sequence[Timed], gpus: int, rule: UtilizationPolicy, policy: Policy, now: datetime
) -> Idle | datetime:
    """Samples come newest first. Without a verdict, it returns the first time at which there could be one."""
    window, soon = rule.time_window.ToTimedelta(), now + policy.sample_interval
    if not samples or now - samples[0][0] > policy.max_gap:  # it may be at work again, where nobody sees it
        return soon
    newest = since = samples[0][0]
    for gpu in range(gpus):
        spell = _idle_spell(samples, gpu, rule.min_gpu_utilization, policy.max_gap)
        began = samples[len(spell) - 1][0] if spell else newest
        if newest - began >= window and len(spell) >= max(FEWEST_SAMPLES, window / policy.sample_interval / 2):
            return Idle(
                f"Stopped by its `utilization_policy`: GPU {gpu} stayed below {rule.min_gpu_utilization}% for "
                f"{format_duration(window)}, with at most {max(spell):.0f}% in {len(spell)} samples"
            )
        since = min(since, began)
    return max(soon, since + window)


def _idle_spell(samples: Sequence[Timed], gpu: int, least: int, max_gap: timedelta) -> list[float]:
    """Its percentages, back to where it was busy or unknown."""
    spell: list[float] = []
    for (later, _), (time, sample) in pairwise([samples[0], *samples]):
        use = next(
            (each.util_percent for each in sample.gpus if each.number == gpu and each.HasField("util_percent")), least
        )
        if later - time > max_gap or use >= least:
            break
        spell.append(use)
    return spell
