"""Decides whether a failed job gets another attempt, and when."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from moorage.api.jobs.v1.spec_pb2 import RetryEvent, RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason
from moorage.wire.bounds import DEFAULT_RETRY_WINDOW

HEALTHY_AFTER = timedelta(minutes=10)
PAUSES = (1, 2, 5, 15, 30, 60, 120, 300, 600)

_EVENTS = {
    AttemptReason.failed_to_start_due_to_no_capacity: RetryEvent.RETRY_EVENT_NO_CAPACITY,
    AttemptReason.container_exited_with_error: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.out_of_memory: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.creating_container_error: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.executor_error: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.waiting_runner_limit_exceeded: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.instance_unreachable: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.volume_error: RetryEvent.RETRY_EVENT_ERROR,
    AttemptReason.interrupted_by_no_capacity: RetryEvent.RETRY_EVENT_INTERRUPTION,
}


@dataclass(frozen=True)
class Streak:
    """Failures with no healthy attempt between them."""

    since: datetime
    length: int


@dataclass(frozen=True)
class Again:
    at: datetime
    streak: Streak


def after_failure(
    spec: RunSpec, reason: AttemptReason.Enum.ValueType, ran_for: timedelta, streak: Streak | None, now: datetime
) -> Again | RunReason.Enum.ValueType:
    """When to try again, or why the run ends."""
    event = _EVENTS.get(reason)
    if event is None or not _covers(spec, event):
        return RunReason.job_failed
    if event == RetryEvent.RETRY_EVENT_NO_CAPACITY:  # it has already waited out its window in the queue
        return RunReason.retry_limit_exceeded
    if streak is None or ran_for >= HEALTHY_AFTER:
        streak = Streak(now, 0)
    closes = streak.since + _window(spec)
    if now >= closes:
        return RunReason.retry_limit_exceeded
    return Again(min(now + pause_after(streak.length), closes), Streak(streak.since, streak.length + 1))


def pause_after(earlier_failures: int) -> timedelta:
    return timedelta(seconds=PAUSES[min(earlier_failures, len(PAUSES) - 1)])


def patience(spec: RunSpec) -> timedelta:
    """How long an attempt waits in the queue although no host can fit it."""
    return _window(spec) if _covers(spec, RetryEvent.RETRY_EVENT_NO_CAPACITY) else timedelta()


def _covers(spec: RunSpec, event: RetryEvent.ValueType) -> bool:
    return spec.HasField("retry") and (not spec.retry.on_events or event in spec.retry.on_events)


def _window(spec: RunSpec) -> timedelta:
    return spec.retry.duration.ToTimedelta() if spec.retry.HasField("duration") else DEFAULT_RETRY_WINDOW
