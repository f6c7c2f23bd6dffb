"""What becomes of a run once all of its nodes have ended: its end, a retry, or another turn in the queue."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason, RunStatus
from moorage.units import format_duration
from moorage.wire.queue_rules import next_time
from moorage_chassis.db.database import Transaction
from moorage_jobs import notices, retry, submission
from moorage_jobs.tables import ATTEMPTS, Attempt

Gang = Sequence[Attempt]
"""One attempt for each node of a run, by rank."""

INTERRUPTED = AttemptReason.interrupted_by_no_capacity
SENT_BACK = (AttemptReason.preempted, AttemptReason.requeued)
# What is said of an attempt that was asked to end.
ASKED = {
    AttemptReason.terminated_by_user: "Stopped by a user",
    AttemptReason.aborted_by_user: "Aborted by a user",
    AttemptReason.terminated_by_server: "Stopped because another node failed",
    AttemptReason.done_by_runner: "Stopped because node 0 is done",
    AttemptReason.scaled_down: "Stopped by its service",
}
_NO_FAILURES = {
    AttemptReason.inactivity_duration_exceeded: RunReason.inactivity_duration_exceeded,
    AttemptReason.budget_exceeded: RunReason.budget_exceeded,
}


def settle(tx: Transaction, gang: Gang) -> None:
    if live(gang):
        return
    run, culprit = gang[0].run, culprit_of(gang)
    if run.warning:
        run.warning = ""
    if run.reason:
        stopped = (
            each for each in gang if each.reason in (AttemptReason.terminated_by_user, AttemptReason.aborted_by_user)
        )
        _conclude(tx, gang, RunStatus.terminated, run.reason, next(stopped, gang[0]).message)
    elif culprit is None or (culprit.reason in SENT_BACK and _master_is_done(gang)):
        _conclude(tx, gang, RunStatus.done, RunReason.all_jobs_done, gang[0].message)
    elif culprit.reason in _NO_FAILURES:
        _conclude(tx, gang, RunStatus.terminated, _NO_FAILURES[culprit.reason], culprit.message)
    elif run.spec.HasField("max_cost") and run.spent >= run.spec.max_cost:
        note = ". It has cost its `max_cost`" * (culprit.reason != AttemptReason.max_cost_exceeded)
        _conclude(tx, gang, RunStatus.failed, RunReason.job_failed, of_node(culprit) + note)
    elif culprit.reason in SENT_BACK:
        run.failing_since, run.failures = None, 0  # its wait must not use up the time that `retry` allows
        _again(tx, gang, None, culprit.message)
    else:
        _after_failure(tx, gang, culprit)


def culprit_of(gang: Gang) -> Attempt | None:
    failed = (attempt for attempt in gang if attempt.reason not in ASKED)
    return min(failed, key=lambda attempt: attempt.reason != INTERRUPTED, default=None)


def live(gang: Gang) -> list[Attempt]:
    return [attempt for attempt in gang if not ATTEMPTS.is_final(attempt.status)]


def hosts_of(gang: Gang) -> str:
    others = f" and {len(gang) - 1} more" if len(gang) > 1 else ""
    return f"`{gang[0].placement.instance}`{others}" if gang[0].placement else "no host"


def of_node(attempt: Attempt) -> str:
    several = attempt.run.nodes > 1 and attempt.placement
    return f"Node {attempt.job_num} on {hosts_of([attempt])}: {attempt.message}" if several else attempt.message


def _master_is_done(gang: Gang) -> bool:
    return gang[0].run.spec.master_done and gang[0].reason == AttemptReason.done_by_runner


def _after_failure(tx: Transaction, gang: Gang, culprit: Attempt) -> None:
    run, message = culprit.run, of_node(culprit)
    ran_for = culprit.finished_at - culprit.started_at if culprit.finished_at and culprit.started_at else timedelta()
    streak = retry.Streak(run.failing_since, run.failures) if run.failing_since else None
    verdict = retry.after_failure(run.spec, culprit.reason, ran_for, streak, tx.now)
    if not isinstance(verdict, retry.Again):
        note = ". The time that `retry` allows is over" if verdict == RunReason.retry_limit_exceeded else ""
        _conclude(tx, gang, RunStatus.failed, verdict, message + note)
        return
    run.failing_since, run.failures = verdict.streak.since, verdict.streak.length
    run.retries += 1
    pause = format_duration(verdict.at - tx.now)
    _again(tx, gang, verdict.at, f"{message}. Attempt {culprit.number + 1} follows after {pause}")


def _conclude(
    tx: Transaction, gang: Gang, status: RunStatus.Enum.ValueType, reason: RunReason.Enum.ValueType, message: str
) -> None:
    run = gang[0].run
    if run.reason or not run.spec.HasField("schedule"):
        notices.end_run(tx, run, status, reason, message, max(attempt.finished_at or tx.now for attempt in gang))
        return
    run.failing_since, run.failures, run.spent, run.last_outcome = None, 0, 0, status
    run.next_start_at = next_time(run.spec.schedule.cron, tx.now)
    ending = f"Attempt {gang[0].number} has ended as `{RunStatus.Enum.Name(status)}`: {message}"
    _again(tx, gang, run.next_start_at, f"{ending}. {submission.why_pending(run)}", Occasion.run_end)


def _again(
    tx: Transaction,
    gang: Gang,
    at: datetime | None,
    message: str,
    occasion: Occasion.Enum.ValueType = Occasion.unspecified,
) -> None:
    """It keeps its place."""
    first, run = gang[0], gang[0].run
    for attempt in gang:
        attempt.latest = False
    if run.held_by:
        message += f". {submission.why_pending(run)}" * (occasion != Occasion.run_end)
    notices.move_run(tx, run, RunStatus.pending if at or run.held_by else RunStatus.submitted, message, occasion)
    fresh = submission.enqueue(
        tx, run, number=first.number + 1, shape=first.shape, log_quota=first.log_quota, not_before=at
    )
    for attempt in fresh:
        attempt.sequence = first.sequence
