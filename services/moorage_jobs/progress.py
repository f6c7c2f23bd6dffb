"""Every move of an attempt, and what it means for the other nodes."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from google.protobuf.duration_pb2 import Duration

from moorage.api.common.v1.events_pb2 import Charge
from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.jobs.v1.agent_pb2 import AttemptReport
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.spec_pb2 import StartupOrder
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus, RunReason, RunStatus
from moorage.units import format_duration
from moorage.wire.messages import copy_of
from moorage.wire.times import as_datetime, timestamp
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_jobs import specs, store, submission, topics, usage
from moorage_jobs.notices import move_run, watchers_of
from moorage_jobs.outcomes import ASKED, INTERRUPTED, SENT_BACK, Gang, hosts_of, live, of_node, settle
from moorage_jobs.tables import ATTEMPTS, Attempt

MAX_MESSAGE = 1000
IDLE_GPU = AttemptReason.terminated_due_to_utilization_policy

Reason: TypeAlias = AttemptReason.Enum.ValueType

# The server ends an attempt for these, and what it said then stays.
_EXPLAINED = {
    IDLE_GPU,
    *SENT_BACK,
    AttemptReason.max_cost_exceeded,
    AttemptReason.budget_exceeded,
    AttemptReason.dependency_unmet,
}
_FINAL_STATUS = {
    AttemptReason.done_by_runner: AttemptStatus.done,
    AttemptReason.max_duration_exceeded: AttemptStatus.terminated,
    AttemptReason.inactivity_duration_exceeded: AttemptStatus.terminated,
    AttemptReason.terminated_by_user: AttemptStatus.terminated,
    AttemptReason.terminated_by_server: AttemptStatus.terminated,
    AttemptReason.scaled_down: AttemptStatus.terminated,
    **dict.fromkeys(_EXPLAINED, AttemptStatus.terminated),
    AttemptReason.aborted_by_user: AttemptStatus.aborted,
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
    AttemptReason.secret_error,
}


class Berth(NamedTuple):
    placement: Placement
    sealed_host_env: bytes | None
    passed: Collection[str] = ()


def rejoin_queue(tx: Transaction, gang: Gang) -> None:
    for attempt in gang:
        attempt.not_before, attempt.revision = None, tx.revision
        attempt.give_up_at, attempt.queued_at = attempt.give_up_at + (tx.now - attempt.queued_at), tx.now
        if attempt.run.next_start_at:  # each of its times is a new submission
            attempt.sequence = submission.sequence_of(tx)
    gang[0].run.next_start_at = None
    move_run(tx, gang[0].run, RunStatus.submitted, f"Submitted attempt {gang[0].number}")
    tx.wake(topics.SCHEDULE)


def give_up(tx: Transaction, gang: Gang, message: str) -> None:
    for attempt in gang:
        _close(tx, attempt, AttemptReason.failed_to_start_due_to_no_capacity, message)
    settle(tx, gang)


def assign(tx: Transaction, gang: Gang, berths: Sequence[Berth]) -> None:
    for attempt, (placement, env, passed) in zip(gang, berths, strict=True):
        attempt.instance_id, attempt.placement, attempt.sealed_host_env = placement.instance_id, placement, env
        attempt.placed_at, attempt.passed = tx.now, sorted(passed) or None
        attempt.gpus, attempt.price = len(placement.gpu_ids), round(placement.price * placement.share, 9)
        usage.begin(tx, attempt)
        tx.wake(*[topics.MOUNTS] * attempt.has_volumes)
        charge = Charge(time=timestamp(tx.now), instance_id=placement.instance_id, user=attempt.run.user_name)
        charge.share, charge.gpus = placement.share, len(placement.gpu_ids)
        ATTEMPTS.move(tx, attempt, AttemptStatus.provisioning, f"Starting on `{placement.instance}`", charge)
    usage.aim_at_max_cost(tx, gang)
    move_run(tx, gang[0].run, RunStatus.provisioning, f"Starting on {hosts_of(gang)}")
    start_those_due(tx, gang)


def request_stop(tx: Transaction, gang: Gang, *, abort: bool) -> None:
    run, run_reason = gang[0].run, RunReason.aborted_by_user if abort else RunReason.stopped_by_user
    if not run.active or run.reason in (run_reason, RunReason.aborted_by_user):
        return
    run.reason = run_reason
    message = f"{'Being killed' if abort else 'Stopping'} on {hosts_of(gang)}, as {tx.actor or 'a user'} asked"
    _stop(tx, gang, AttemptReason.aborted_by_user if abort else AttemptReason.terminated_by_user, message)
    settle(tx, gang)


def retire(tx: Transaction, gang: Gang) -> None:
    """For a replica."""
    gang[0].run.reason = RunReason.replica_retired
    _stop(tx, gang, AttemptReason.scaled_down, f"Stopping on {hosts_of(gang)}")
    settle(tx, gang)


def interrupt(tx: Transaction, gang: Gang, reason: Reason, message: str) -> None:
    """Stops a run for a reason of the server's, unless it is ending already."""
    run = gang[0].run
    if run.status == RunStatus.terminating or not live(gang):
        return
    if reason == AttemptReason.preempted:
        journal.note(tx, run, message, occasion=Occasion.preemption)
    _stop(tx, gang, reason, message)
    settle(tx, gang)


def warn(tx: Transaction, gang: Gang, warning: str) -> None:
    if (run := gang[0].run).warning != warning:
        run.warning = warning
        journal.note(tx, run, warning or "Its budget has room again")
    for attempt in live(gang):
        attempt.revision = tx.revision
    tx.wake(topics.SCHEDULE, *watchers_of(run))


def stop_idle(tx: Transaction, attempt: Attempt, message: str) -> None:
    if attempt.status == AttemptStatus.running:
        attempt.reason = IDLE_GPU
        ATTEMPTS.move(tx, attempt, AttemptStatus.terminating, message)
        tell_agent(tx, attempt)
        others = [each for each in store.gang_of(tx.session, attempt) if each is not attempt]
        _stop(tx, others, AttemptReason.terminated_by_server, of_node(attempt))
        if attempt.run.status != RunStatus.terminating:
            move_run(tx, attempt.run, RunStatus.terminating, of_node(attempt))


def set_inactivity_duration(tx: Transaction, gang: Gang, limit: Duration | None) -> None:
    specs.set_inactivity_duration(limit, spec := copy_of(gang[0].run.spec))
    gang[0].run.spec, gang[0].run.revision = spec, tx.revision
    value = "off" if limit is None else format_duration(limit.ToTimedelta())
    journal.note(tx, gang[0].run, f"Set `inactivity_duration` to {value}")
    tx.wake(topics.of_run(gang[0].run.id))
    if gang[0].assignment_revision:
        tell_agent(tx, gang[0])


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
            attempt.run.message = of_node(attempt)


def finish(tx: Transaction, attempt: Attempt, reason: Reason, message: str, *, ago: timedelta = timedelta()) -> None:
    """It is not charged for the time since it has ended."""
    gang = store.gang_of(tx.session, attempt)
    _close(tx, attempt, reason, message, ago)
    if attempt.run.status != RunStatus.terminating:
        if attempt.reason != AttemptReason.done_by_runner:
            _stop(tx, gang, AttemptReason.terminated_by_server, f"{of_node(attempt)}. Stopping the other nodes")
        elif attempt.job_num == 0 and attempt.run.spec.master_done:
            _stop(tx, gang, AttemptReason.done_by_runner, "Node 0 is done. Stopping the other nodes")
    usage.aim_at_max_cost(tx, gang)
    settle(tx, gang)


def _mark_running(tx: Transaction, attempt: Attempt) -> None:
    gang = store.gang_of(tx.session, attempt)
    ATTEMPTS.move(tx, attempt, AttemptStatus.running, f"Running on {hosts_of([attempt])}")
    if attempt.run.status == RunStatus.provisioning:
        move_run(tx, attempt.run, RunStatus.running, f"Running on {hosts_of(gang)}")
    start_those_due(tx, gang)


def start_those_due(tx: Transaction, gang: Gang) -> None:
    if any(attempt.has_volumes and not attempt.preparations.devices for attempt in gang):
        return
    first = {StartupOrder.STARTUP_ORDER_MASTER_FIRST: gang[:1], StartupOrder.STARTUP_ORDER_WORKERS_FIRST: gang[1:]}.get(
        gang[0].run.spec.startup_order, ()
    )
    for attempt in gang if all(each.started_at for each in first) else first:
        if not attempt.assignment_revision and not ATTEMPTS.is_final(attempt.status):
            tell_agent(tx, attempt)


def _stop(tx: Transaction, gang: Gang, reason: Reason, message: str) -> None:
    for attempt in live(gang):
        attempt.reason = reason
        if attempt.assignment_revision:
            ATTEMPTS.move(tx, attempt, AttemptStatus.terminating, message)
            tell_agent(tx, attempt)
        else:
            attempt.message = message
            _close(tx, attempt, reason, "")
    if live(gang):
        move_run(tx, gang[0].run, RunStatus.terminating, message)
        tx.wake(topics.SCHEDULE)


def _close(tx: Transaction, attempt: Attempt, reason: Reason, message: str, ago: timedelta = timedelta()) -> None:
    """Having been asked to end outranks whatever else ended it, but for the interruption that made a peer fail."""
    if attempt.reason in _EXPLAINED:
        if not (attempt.reason in SENT_BACK and reason == AttemptReason.done_by_runner):  # it was done before it heard
            reason, message = attempt.reason, attempt.message
    elif attempt.reason and (attempt.reason, reason) != (AttemptReason.terminated_by_server, INTERRUPTED):
        unstarted = " before it started" if attempt.number == 1 else f" before attempt {attempt.number} started"
        reason, message = attempt.reason, ASKED[attempt.reason] + ("" if attempt.started_at else unstarted)
    attempt.reason, attempt.finished_at, attempt.sealed_host_env = reason, attempt.finished_at or tx.now, None
    attempt.closed_at = tx.now
    held_until = attempt.placed_at and tx.now - min(ago, tx.now - attempt.placed_at)
    charge = Charge(time=timestamp(held_until), ended=True) if held_until else None
    if attempt.placed_at and held_until:
        usage.end(tx, attempt, held_until - attempt.placed_at)
    ATTEMPTS.move(tx, attempt, _FINAL_STATUS.get(reason, AttemptStatus.failed), message, charge)
    tx.wake(topics.SCHEDULE, topics.of_run(attempt.run.id), *[topics.MOUNTS] * attempt.has_volumes)
    if attempt.assignment_revision:
        tell_agent(tx, attempt)
    else:
        attempt.log_size = 0


def tell_agent(tx: Transaction, attempt: Attempt) -> None:
    assert attempt.instance_id is not None
    attempt.assignment_revision = attempt.revision = tx.revision
    tx.wake(topics.of_instance(attempt.instance_id))
