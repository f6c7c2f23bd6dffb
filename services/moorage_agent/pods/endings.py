"""What a pod's state means for its job."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

from moorage.units import capitalized
from moorage.wire import pods
from moorage.wire.pods import JOB, Pod
from moorage_agent.pods.kit import CANNOT_START
from moorage_agent.supervision.job import Exit, Verdict, verdict_of

TAKEN = "interrupted_by_no_capacity"
DELETED = Verdict(TAKEN, "Its pod was deleted outside Moorage")


def started_at(pod: Pod) -> datetime | None:
    state = pods.state_of(pod, JOB)
    text = (state.get("running") or state.get("terminated") or {}).get("startedAt")
    return time if text and (time := pods.time_of(text)).year > 1970 else None


def finished_at(pod: Pod, now: datetime) -> datetime:
    """The cluster drops fractions of a second."""
    text = pods.state_of(pod, JOB).get("terminated", {}).get("finishedAt")
    return min(now, pods.time_of(text) + timedelta(seconds=1)) if text else now


def exit_of(pod: Pod) -> Exit | None:
    end = pods.state_of(pod, JOB).get("terminated")
    return Exit(end["exitCode"], bool(end["exitCode"]) and end.get("reason") == "OOMKilled") if end else None


def is_over(pod: Pod, now: datetime) -> bool:
    """Whether its job has ended, or will never start."""
    return bool(exit_of(pod) or pods.has_ended(pod) or pods.obstacle_of(pod, JOB, now) or pods.is_stranded(pod, now))


def verdict_on(pod: Pod, max_duration: float, stopped_by: bytes | None, *, timed_out: bool) -> Verdict:
    """For its last known state."""
    end, outcome = pods.state_of(pod, JOB).get("terminated", {}), exit_of(pod)
    timed_out |= pod["status"].get("reason") == "DeadlineExceeded"
    if stopped_by is None and not timed_out:
        if disruption := pods.disruption_of(pod):  # a job that saves its state may well exit with 0
            return Verdict(TAKEN, f"Its pod was ended: {disruption}")
        if obstacle := pods.obstacle_of(pod, JOB, datetime.now(timezone.utc)):
            return Verdict("creating_container_error", capitalized(obstacle))
        if end.get("reason") in ("Unknown", "ContainerStatusUnknown"):
            return Verdict(TAKEN, "Its node has lost track of it, as after a restart")
        if outcome is None or pod["metadata"].get("deletionTimestamp"):
            return DELETED
        if end.get("reason") in ("StartError", "ContainerCannotRun"):
            return Verdict(
                "creating_container_error", f"Cannot start the container: {pods.brief(end.get('message', ''))}"
            )
        if outcome.code and end.get("message", "").startswith(CANNOT_START):
            return Verdict("executor_error", pods.brief(end["message"].removeprefix(CANNOT_START)))
    return verdict_of(outcome or Exit(0, out_of_memory=False), stopped_by, max_duration if timed_out else None)
