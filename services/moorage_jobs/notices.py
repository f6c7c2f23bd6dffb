"""Moves a run, and tells those whom that concerns: its watchers, its service or sweep, and what depends on it."""

from datetime import datetime

from sqlalchemy import bindparam, select

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.jobs.v1.states_pb2 import RunReason, RunStatus
from moorage_chassis.db.database import Transaction
from moorage_jobs import topics
from moorage_jobs.tables import RUNS, SWEEPS, Dependency, Due, Run, Service, Sweep

_DEPENDENTS = select(Dependency.run_id).where(Dependency.upstream_id == bindparam("id"))


def move_run(
    tx: Transaction,
    run: Run,
    status: RunStatus.Enum.ValueType,
    message: str,
    occasion: Occasion.Enum.ValueType = Occasion.unspecified,
) -> None:
    (SWEEPS if run.is_sweep else RUNS).move(tx, run, status, message, occasion=occasion)
    note_change(tx, run)


def end_run(
    tx: Transaction,
    run: Run,
    status: RunStatus.Enum.ValueType,
    reason: RunReason.Enum.ValueType,
    message: str,
    at: datetime,
) -> None:
    run.reason, run.active, run.finished_at = reason, False, at
    run.held_by, run.awaits, run.next_start_at = "", "", None
    if not run.is_sweep or status == RunStatus.done:  # a rerun needs them
        run.sealed_secrets = run.sealed_submission = None
    move_run(tx, run, status, message, Occasion.unspecified if run.parent_id else Occasion.run_end)
    if run.is_member:
        sweep = tx.session.get_one(Sweep, run.parent_id)
        sweep.done += status == RunStatus.done
        sweep.failed += status == RunStatus.failed
        sweep.stopped += status == RunStatus.terminated
    elif not run.parent_id:
        for run_id in tx.session.connection().scalars(_DEPENDENTS, {"id": run.id}).all():
            make_due(tx, run_id)


def note_change(tx: Transaction, run: Run) -> None:
    tx.wake(*watchers_of(run))
    if run.parent_id and run.is_member:
        make_due(tx, run.parent_id)
    elif run.parent_id:
        tx.session.get_one(Service, run.parent_id).due_at = tx.now
        tx.wake(topics.DEPLOY)


def make_due(tx: Transaction, run_id: str) -> None:
    if tx.session.get(Due, run_id) is None:
        tx.session.add(Due(run_id=run_id, revision=tx.revision))
    tx.wake(topics.CONDUCT)


def watchers_of(run: Run) -> list[str]:
    return [topics.of_run(run_id) for run_id in (run.id, run.parent_id) if run_id]
