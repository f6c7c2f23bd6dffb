"""Sweeps, dependencies and schedules in words."""

import shlex
from datetime import UTC, datetime

from moorage.api.jobs.v1.batch_pb2 import CONDITION_EITHER, CONDITION_FAILURE, SweepProgress
from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import Cause, RunStatus
from moorage.units import count_of, format_duration
from moorage.wire.times import as_datetime

_ENDINGS = {CONDITION_FAILURE: "has failed", CONDITION_EITHER: "is done or has failed"}


def terms(spec: RunSpec) -> dict[str, str]:
    """Facts on when and how often it runs."""
    each = " for each member" if spec.HasField("sweep") else " each time" * spec.HasField("schedule")
    return {
        "Sweep": _sweep(spec) if spec.HasField("sweep") else "",
        "Starts once": "\n".join(f"`{one.run}` {_ENDINGS.get(one.on, 'is done')}" for one in spec.depends_on),
        "Schedule": "\n".join(f"{line} (UTC)" for line in spec.schedule.cron),
        "Preemptible": "yes" * spec.preemptible,
        "Max duration": format_duration(spec.max_duration.ToTimedelta()) if spec.HasField("max_duration") else "",
        "Max cost": f"${spec.max_cost:,.12g}{each}" if spec.max_cost else "",
    }


def values(member: Run) -> str:
    pairs = (f"{name}={shlex.quote(value)}" for name, value in sorted(member.member.values.items()))
    return " ".join(pairs).replace("\n", "\\n")


def ended(progress: SweepProgress) -> int:
    return progress.done + progress.failed + progress.stopped


def bar(progress: SweepProgress, width: int) -> str:
    """Members that were stopped leave it short."""
    filled = width * (progress.done + progress.failed) // max(1, progress.total)
    return f"[{'#' * filled:.<{width}}]"


def tally(progress: SweepProgress) -> str:
    counts = ((name, getattr(progress, name)) for name in ("done", "failed", "stopped", "running", "waiting"))
    parts = ", ".join(f"{count:,} {name}" for name, count in counts if count)
    return f"{ended(progress):,} of {progress.total:,} ended: {parts}"


def pause(run: Run) -> str:
    """Why it does not go on, in a word or two, where the run itself tells."""
    if run.termination_reason:
        return ""
    if run.held:
        return "held"
    if run.status == RunStatus.pending and run.HasField("next_start_time"):
        wait = format_duration(as_datetime(run.next_start_time) - datetime.now(UTC))
        return f"in {wait}" + ", last failed" * (run.last_outcome == RunStatus.failed)
    return ""


def cause(value: Cause.Enum.ValueType) -> str:
    return Cause.Enum.Name(value) if value else ""


def _sweep(spec: RunSpec) -> str:
    from moorage.wire.sweeps import member_count

    sweep = spec.sweep
    axes = " x ".join(f"{len(axis.values):,} {axis.name}" for axis in sweep.matrix)
    limit = f", {sweep.max_parallel:,} at a time" * bool(sweep.max_parallel)
    return count_of(member_count(sweep), "member") + f" ({axes})" * bool(axes) + limit
