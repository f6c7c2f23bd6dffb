"""Every move of an attempt, and what it means for the other nodes and for its run."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from google.protobuf.duration_pb2 import Duration

from moorage.api.common.v1.events_pb2 import Charge
from moorage.api.jobs.v1.agent_pb2 import AttemptReport
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.spec_pb2 import StartupOrder
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus, RunReason, RunStatus
from moorage.units import format_duration
from moorage.wire.messages import copy_of
from moorage.wire.times import as_datetime, timestamp
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_jobs import retry, store, submission, topics
from moorage_jobs.tables import ATTEMPTS, RUNS, Attempt, Run, Service

MAX_MESSAGE = 1000
INTERRUPTED = AttemptReason.interrupted_by_no_capacity
IDLE_GPU = AttemptReason.terminated_due_to_utilization_policy

Gang = Sequence[Attempt]
"""One attempt for each node of a run, by rank."""
Reason: TypeAlias = AttemptReason.Enum.ValueType

_FINAL_STATUS = {
    AttemptReason.done_by_runner: AttemptStatus.done,
    AttemptReason.max_duration_exceeded: AttemptStatus.terminated,
    AttemptReason.inactivity_duration_exceeded: AttemptStatus.terminated,
    AttemptReason.terminated_by_user: AttemptStatus.terminated,
    AttemptReason.terminated_by_server: AttemptStatus.terminated,
    AttemptReason.scaled_down: AttemptStatus.terminated,
    IDLE_GPU: AttemptStatus.terminated,
    AttemptReason.aborted_by_user: AttemptStatus.aborted,
}
# What is said of an attempt that was asked to end.
_ASKED = {
    AttemptReason.terminated_by_user: "Stopped by a user",
    AttemptReason.aborted_by_user: "Aborted by a user",
    AttemptReason.terminated_by_server: "Stopped because another node failed",
    AttemptReason.done_by_runner: "Stopped because node 0 is done",
    AttemptReason.scaled_down: "Stopped by its service",
}
_HOST_REASONS = {
    AttemptReason.done_by_runner,
    AttemptReason.container_exited_with_error,
    AttemptReason.out_of_memory,
    AttemptReason.creating_container_error,
    AttemptReason.waiting_runner_limit_exceeded,
    AttemptReason.max_duration_exceeded,
    AttemptReason.inactivity_duration_exceeded,
    INTERRUPTED,
    AttemptReason.volume_error,
    AttemptReason.ports_binding_failed,
}


class Berth(NamedTuple):
    placement: Placement
    sealed_host_env: bytes | None


def rejoin_queue(tx: Transaction, gang: Gang) -> None:
    for attempt in gang:
        attempt.not_before, attempt.revision = None, tx.revision
    move_run(tx, gang[0].run, RunStatus.submitted, f"Submitted attempt {gang[0].number}")
    tx.wake(topics.SCHEDULE)


def give_up(tx: Transaction, gang: Gang, message: str) -> None:
    for attempt in gang:
        _close(tx, attempt, AttemptReason.failed_to_start_due_to_no_capacity, message)
    _settle(tx, gang)


def assign(tx: Transaction, gang: Gang, berths: Sequence[Berth]) -> None:
    for attempt, (placement, env) in zip(gang, berths, strict=True):
        attempt.instance_id, attempt.placement, attempt.sealed_host_env = placement.instance_id, placement, env
        attempt.placed_at = tx.now
        tx.wake(*[topics.MOUNTS] * attempt.has_volumes)
        charge = Charge(time=timestamp(tx.now), instance_id=placement.instance_id, user=attempt.run.user_name)
        charge.share, charge.gpus = placement.share, len(placement.gpu_ids)
        ATTEMPTS.move(tx, attempt, AttemptStatus.provisioning, f"Starting on `{placement.instance}`", charge)
    move_run(tx, gang[0].run, RunStatus.provisioning, f"Starting on {_hosts_of(gang)}")
    start_those_due(tx, gang)


def request_stop(tx: Transaction, gang: Gang, *, abort: bool) -> None:
    run, run_reason = gang[0].run, RunReason.aborted_by_user if abort else RunReason.stopped_by_user
    if not run.active or run.reason in (run_reason, RunReason.aborted_by_user):
        return
    run.reason = run_reason
    message = f"{'Being killed' if abort else 'Stopping'} on {_hosts_of(gang)}, as {tx.actor} asked"
    _stop(tx, gang, AttemptReason.aborted_by_user if abort else AttemptReason.terminated_by_user, message)
    _settle(tx, gang)


def retire(tx: Transaction, gang: Gang) -> None:
    """For a replica."""
    gang[0].run.reason = RunReason.replica_retired
    _stop(tx, gang, AttemptReason.scaled_down, f"Stopping on {_hosts_of(gang)}")
    _settle(tx, gang)


def stop_idle(tx: Transaction, attempt: Attempt, message: str) -> None:
    if attempt.status == AttemptStatus.running:
        attempt.reason = IDLE_GPU
        ATTEMPTS.move(tx, attempt, AttemptStatus.terminating, message)
        _tell_agent(tx, attempt)
        others = [each for each in store.gang_of(tx.session, attempt) if each is not attempt]
        _stop(tx, others, AttemptReason.terminated_by_server, _of_node(attempt))
        if attempt.run.status != RunStatus.terminating:
            move_run(tx, attempt.run, RunStatus.terminating, _of_node(attempt))


def set_inactivity_duration(tx: Transaction, gang: Gang, limit: Duration | None) -> None:
    spec = copy_of(gang[0].run.spec)
    spec.dev_environment.ClearField("inactivity_duration")
    if limit is not None:
        spec.dev_environment.inactivity_duration.CopyFrom(limit)
    gang[0].run.spec, gang[0].run.revision = spec, tx.revision
    value = "off" if limit is None else format_duration(limit.ToTimedelta())
    journal.note(tx, gang[0].run, f"Set `inactivity_duration` to {value}")
    tx.wake(topics.of_run(gang[0].run.id))
    if gang[0].assignment_revision:
        _tell_agent(tx, gang[0])


def record_report(tx: Transaction, attempt: Attempt, report: AttemptReport, host_time: datetime) -> None:
    assert attempt.placement is not None
    message, outcome = report.message.replace("\0", "")[:MAX_MESSAGE], report.outcome
    tx.wake(*watchers_of(attempt.run))
    if report.HasField("outcome") and attempt.log_size is None:  # even from a host that was given up
        attempt.log_size, attempt.log_dropped = outcome.log_size, outcome.log_dropped
    if ATTEMPTS.is_final(attempt.status):
        return
    attempt.folder = attempt.folder or report.folder.replace("\0", "")
    if report.HasField("start_time") and attempt.started_at is None:
        attempt.started_at = as_datetime(report.start_time)
        if attempt.status != AttemptStatus.terminating:
            _mark_running(tx, attempt)
    if report.HasField("outcome"):
        attempt.exit_code = outcome.exit_code if outcome.HasField("exit_code") else None
        attempt.finished_at = as_datetime(outcome.finish_time) if outcome.HasField("finish_time") else None
        reason = outcome.reason if outcome.reason in _HOST_REASONS else AttemptReason.executor_error
        finish(tx, attempt, reason, message, ago=max(timedelta(), host_time - (attempt.finished_at or host_time)))
    elif message and attempt.status in (AttemptStatus.provisioning, AttemptStatus.pulling):
        if attempt.status == AttemptStatus.provisioning:
            ATTEMPTS.move(tx, attempt, AttemptStatus.pulling, message)
        attempt.message = message
        if attempt.run.status == RunStatus.provisioning:
            attempt.run.message = _of_node(attempt)


def finish(tx: Transaction, attempt: Attempt, reason: Reason, message: str, *, ago: timedelta = timedelta()) -> None:
    """It is not charged for the time since it has ended."""
    gang = store.gang_of(tx.session, attempt)
    _close(tx, attempt, reason, message, ago)
    if attempt.run.status != RunStatus.terminating:
        if attempt.reason != AttemptReason.done_by_runner:
            _stop(tx, gang, AttemptReason.terminated_by_server, f"{_of_node(attempt)}. Stopping the other nodes")
        elif attempt.job_num == 0 and attempt.run.spec.master_done:
            _stop(tx, gang, AttemptReason.done_by_runner, "Node 0 is done. Stopping the other nodes")
    _settle(tx, gang)


def _mark_running(tx: Transaction, attempt: Attempt) -> None:
    gang = store.gang_of(tx.session, attempt)
    ATTEMPTS.move(tx, attempt, AttemptStatus.running, f"Running on {_hosts_of([attempt])}")
    if attempt.run.status == RunStatus.provisioning:
        move_run(tx, attempt.run, RunStatus.running, f"Running on {_hosts_of(gang)}")
    start_those_due(tx, gang)


def start_those_due(tx: Transaction, gang: Gang) -> None:
    if any(attempt.has_volumes and not attempt.preparations.devices for attempt in gang):
        return
    first = {StartupOrder.STARTUP_ORDER_MASTER_FIRST: gang[:1], StartupOrder.STARTUP_ORDER_WORKERS_FIRST: gang[1:]}.get(
        gang[0].run.spec.startup_order, ()
    )
    for attempt in gang if all(each.started_at for each in first) else first:
        if not attempt.assignment_revision and not ATTEMPTS.is_final(attempt.status):
            _tell_agent(tx, attempt)


def _stop(tx: Transaction, gang: Gang, reason: Reason, message: str) -> None:
    for attempt in _live(gang):
        attempt.reason = reason
        if attempt.assignment_revision:
            ATTEMPTS.move(tx, attempt, AttemptStatus.terminating, message)
            _tell_agent(tx, attempt)
        else:
            _close(tx, attempt, reason, "")
    if _live(gang):
        move_run(tx, gang[0].run, RunStatus.terminating, message)


def _close(tx: Transaction, attempt: Attempt, reason: Reason, message: str, ago: timedelta = timedelta()) -> None:
    """Having been asked to end outranks whatever else ended it, but for the interruption that made a peer fail."""
    if attempt.reason == IDLE_GPU:
        reason, message = IDLE_GPU, attempt.message
    elif attempt.reason and (attempt.reason, reason) != (AttemptReason.terminated_by_server, INTERRUPTED):
        reason, message = attempt.reason, _ASKED[attempt.reason] + ("" if attempt.started_at else " before it started")
    attempt.reason, attempt.finished_at, attempt.sealed_host_env = reason, attempt.finished_at or tx.now, None
    attempt.closed_at = tx.now
    held_until = attempt.placed_at and tx.now - min(ago, tx.now - attempt.placed_at)
    charge = Charge(time=timestamp(held_until), ended=True) if held_until else None
    ATTEMPTS.move(tx, attempt, _FINAL_STATUS.get(reason, AttemptStatus.failed), message, charge)
    tx.wake(topics.SCHEDULE, topics.of_run(attempt.run.id), *[topics.MOUNTS] * attempt.has_volumes)
    if attempt.assignment_revision:
        _tell_agent(tx, attempt)
    else:
        attempt.log_size = 0


def culprit_of(gang: Gang) -> Attempt | None:
    failed = (attempt for attempt in gang if attempt.reason not in _ASKED)
    return min(failed, key=lambda attempt: attempt.reason != INTERRUPTED, default=None)


def _settle(tx: Transaction, gang: Gang) -> None:
    """Once every node has ended, retries or ends the run."""
    if _live(gang):
        return
    run, culprit = gang[0].run, culprit_of(gang)
    if run.reason:
        stopped = (
            each for each in gang if each.reason in (AttemptReason.terminated_by_user, AttemptReason.aborted_by_user)
        )
        _end_run(tx, gang, RunStatus.terminated, run.reason, next(stopped, gang[0]).message)
    elif culprit is None:
        _end_run(tx, gang, RunStatus.done, RunReason.all_jobs_done, gang[0].message)
    elif culprit.reason == AttemptReason.inactivity_duration_exceeded:
        _end_run(tx, gang, RunStatus.terminated, RunReason.inactivity_duration_exceeded, culprit.message)
    else:
        _after_failure(tx, gang, culprit)


def _after_failure(tx: Transaction, gang: Gang, culprit: Attempt) -> None:
    run, message = culprit.run, _of_node(culprit)
    ran_for = culprit.finished_at - culprit.started_at if culprit.finished_at and culprit.started_at else timedelta()
    streak = retry.Streak(run.failing_since, run.failures) if run.failing_since else None
    verdict = retry.after_failure(run.spec, culprit.reason, ran_for, streak, tx.now)
    if not isinstance(verdict, retry.Again):
        note = ". The time that `retry` allows is over" if verdict == RunReason.retry_limit_exceeded else ""
        _end_run(tx, gang, RunStatus.failed, verdict, message + note)
        return
    run.failing_since, run.failures = verdict.streak.since, verdict.streak.length
    run.retries += 1
    for attempt in gang:
        attempt.latest = False
    number, pause = culprit.number + 1, format_duration(verdict.at - tx.now)
    move_run(tx, run, RunStatus.pending, f"{message}. Attempt {number} follows after {pause}")
    submission.enqueue(tx, run, number=number, shape=culprit.shape, log_quota=culprit.log_quota, not_before=verdict.at)


def _end_run(
    tx: Transaction, gang: Gang, status: RunStatus.Enum.ValueType, reason: RunReason.Enum.ValueType, message: str
) -> None:
    run = gang[0].run
    run.reason, run.active, run.sealed_secrets = reason, False, None
    run.finished_at = max(attempt.finished_at or tx.now for attempt in gang)
    move_run(tx, run, status, message)


def move_run(tx: Transaction, run: Run, status: RunStatus.Enum.ValueType, message: str) -> None:
    RUNS.move(tx, run, status, message)
    note_change(tx, run)


def note_change(tx: Transaction, run: Run) -> None:
    tx.wake(*watchers_of(run))
    if run.parent_id:
        tx.session.get_one(Service, run.parent_id).due_at = tx.now
        tx.wake(topics.DEPLOY)


def watchers_of(run: Run) -> list[str]:
    return [topics.of_run(run_id) for run_id in (run.id, run.parent_id) if run_id]


def _tell_agent(tx: Transaction, attempt: Attempt) -> None:
    assert attempt.instance_id is not None
    attempt.assignment_revision = tx.revision
    tx.wake(topics.of_instance(attempt.instance_id))


def _live(gang: Gang) -> list[Attempt]:
    return [attempt for attempt in gang if not ATTEMPTS.is_final(attempt.status)]


def _hosts_of(gang: Gang) -> str:
    others = f" and {len(gang) - 1} more" if len(gang) > 1 else ""
    return f"`{gang[0].placement.instance}`{others}" if gang[0].placement else "no host"


def _of_node(attempt: Attempt) -> str:
    several = attempt.run.nodes > 1 and attempt.placement
    return f"Node {attempt.job_num} on {_hosts_of([attempt])}: {attempt.message}" if several else attempt.message
