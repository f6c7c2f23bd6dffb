"""The start and the end of a run's record."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import count, groupby

from sqlalchemy import select, update

from moorage.api.common.v1.changes_pb2 import Change
from moorage.api.jobs.v1.internal_pb2 import Preparations
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason
from moorage.errors import AlreadyExists, FailedPrecondition
from moorage.wire.nodes import node_count
from moorage.wire.pipelines import MAX_RUNS
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.vault import Vault
from moorage_jobs import admission, retry, specs, store, topics, uploads
from moorage_jobs.names import random_name
from moorage_jobs.tables import ATTEMPTS, PARKED, RUNS, Attempt, Replica, Run, Version

# A volume that was made just before its run must not look missing to the scheduler.
WATCH_LAG = timedelta(seconds=2)


def sequence_of(tx: Transaction) -> int:
    """It leaves a number for each run of a pipeline, which is one transaction."""
    return tx.revision * MAX_RUNS


def found(tx: Transaction, vault: Vault, caller: Caller, project: str, spec: RunSpec) -> Run:
    admission.check_uploads(tx.session, project, spec)
    return new_run(tx, vault, caller, project, spec, name=take_name(tx, project, spec.name))


def new_run(
    tx: Transaction,
    vault: Vault,
    caller: Caller,
    project: str,
    spec: RunSpec,
    *,
    name: str = "",
    parent: Run | None = None,
    replica_num: int = 0,
) -> Run:
    public, sealed = specs.seal_secrets(spec, vault)
    public.name = name or spec.name
    run = Run(
        id=tx.world.new_id(),
        project=project,
        name=public.name,
        current_name=None if parent else public.name,
        sequence=parent.sequence if parent else sequence_of(tx),
        user_id=caller.id,
        user_name=caller.name,
        nodes=node_count(spec),
        reason=RunReason.unspecified,
        active=True,
        deleted=False,
        spec=public,
        sealed_secrets=sealed,
        fingerprint=vault.fingerprint(specs.without_live_keys(spec)),
        submitted_at=tx.now,
        failures=0,
        is_service=False,
        is_sweep=False,
        is_member=bool(parent and parent.is_sweep),
        held_by="",
        awaits="",
        spent=0,
        warning="",
        parent_id=parent.id if parent else None,
        replica_num=replica_num,
        type=specs.type_of(spec),
        retries=0,
    )
    RUNS.create(tx, run, "Submitted")
    uploads.keep_for_new(tx, run)
    return run


def keep_submitted(tx: Transaction, vault: Vault, run: Run, row: Run | Version, vetted: Vetted[RunSpec]) -> None:
    """Policies that are asked again start from it. `row` is the run, or its version."""
    is_needed = vetted.submitted != vetted.effective and (run.active or run.is_sweep)
    row.sealed_submission = vault.seal(vetted.submitted.SerializeToString()) if is_needed else None
    note_policies(tx, run, vetted.changes)


def note_policies(tx: Transaction, run: Run, changes: Sequence[Change]) -> None:
    for policy, own in groupby(changes, lambda change: change.policy):
        keys = dict.fromkeys(f"`{re.split(r'[.[]', change.field)[0]}`" for change in own)
        journal.note(tx, run, f"The policy `{policy}` changed {', '.join(keys)}")


def submitted_spec(vault: Vault, row: Run | Version) -> RunSpec:
    if row.sealed_submission:
        return RunSpec.FromString(vault.unseal(row.sealed_submission))
    return specs.whole_spec(row.spec, row.sealed_secrets, vault)


def enqueue(
    tx: Transaction,
    run: Run,
    *,
    number: int,
    shape: bytes,
    log_quota: int,
    not_before: datetime | None = None,
    patience: timedelta | None = None,
) -> list[Attempt]:
    """`patience` is how long it waits although no host can fit it. By default its `retry` says."""
    patience, gang = retry.patience(run.spec) if patience is None else patience, []
    for job_num in range(run.nodes):
        attempt = Attempt(
            id=tx.world.new_id(),
            project=run.project,
            run=run,
            number=number,
            job_num=job_num,
            latest=True,
            reason=AttemptReason.unspecified,
            shape=shape,
            priority=run.spec.priority,
            sequence=run.sequence,
            not_before=PARKED if run.held_by else not_before,
            give_up_at=(not_before or tx.now) + max(patience, WATCH_LAG * bool(run.spec.volumes)),
            has_volumes=bool(run.spec.volumes),
            preemptible=run.spec.preemptible,
            longest=specs.longest_of(run.spec),
            preparations=Preparations(),
            submitted_at=tx.now,
            queued_at=not_before or tx.now,
            folder="",
            log_quota=log_quota,
            log_dropped=0,
        )
        ATTEMPTS.create(tx, attempt, "In the queue")
        gang.append(attempt)
    tx.wake(topics.SCHEDULE, *[topics.MOUNTS] * bool(run.spec.volumes))
    return gang


def why_pending(run: Run) -> str:
    if run.held_by:
        return f"Held by {run.held_by}"
    return f"Waiting for {run.awaits}" if run.awaits else f"It starts next at {run.next_start_at:%Y-%m-%d %H:%M} UTC"


def delete(tx: Transaction, run: Run) -> None:
    if run.active:
        raise FailedPrecondition(f"The run `{run.name}` has not ended. Stop it first.", reason="RUN_ACTIVE")
    if run.is_member:
        raise FailedPrecondition(f"`{run.full_name}` is deleted with its sweep, `{run.name}`, and not alone.")
    if run.is_sweep:
        for sweep in store.tries_of(tx.session, run):  # the earlier ones have no name of their own
            rows = update(Run).where((Run.parent_id == sweep.run_id) | (Run.id == sweep.run_id))
            emptied = rows.values(spec=RunSpec(), sealed_secrets=None, sealed_submission=None)
            tx.session.execute(emptied.values(deleted=True, revision=tx.revision))
    elif run.is_service:
        for replica in tx.session.scalars(select(Replica).where(Replica.service_id == run.id)).all():
            delete(tx, replica.run)
    elif own := tx.session.get(Replica, run.id):
        if own.live:
            raise FailedPrecondition("Its service has not taken note of that replica's end yet.", reason="RUN_ACTIVE")
        tx.session.delete(own)
    if tx.actor and not run.parent_id:
        journal.note(tx, run, "Deleted")
    run.deleted, run.current_name, run.spec, run.revision = True, None, RunSpec(), tx.revision
    tx.wake(topics.DELETED_RUNS, topics.of_run(run.id))


def take_name(tx: Transaction, project: str, wanted: str) -> str:
    if not wanted:
        return _unused_name(tx, project)
    if holder := store.run_named(tx.session, project, wanted):
        if holder.active:
            message = f"The run `{wanted}` has not ended. Stop it, or choose another name."
            raise AlreadyExists(message, reason="RUN_ACTIVE")
        holder.current_name = None
        tx.session.flush()
    return wanted


def _unused_name(tx: Transaction, project: str) -> str:
    """It flushes nothing, so that the runs of a pipeline are inserted together."""
    unflushed = {row.current_name for row in tx.session.new if isinstance(row, Run)}
    names = (random_name(tx.world.random) for _ in count())
    return next(name for name in names if name not in unflushed and not store.is_named(tx.session, project, name))
