"""Deletes old runs as a user would, purges the rows of deleted ones later, and removes uploads that none has."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.orm import Session, aliased

from moorage_chassis import chores
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import Event
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_jobs import store, submission, uploads
from moorage_jobs.policy import Policy
from moorage_jobs.tables import Attempt, Dependency, Due, Run, Service, Sweep, Tally, UploadUse, Version

RUNS_AT_ONCE = 50
ROWS_AT_ONCE = 200
# How long the logs service may be away, and still learn of a deletion.
PURGE_AFTER = timedelta(days=30)

TIMELINES = Event.is_move & exists().where(Run.id == Event.resource_id, ~Run.deleted)
"""The events that `why` and the console show of a run."""

_Other = aliased(Run)
_IS_AWAITED = exists().where(Dependency.upstream_id == Run.id, _Other.id == Dependency.run_id, _Other.active)


class Retention:
    def __init__(self, chassis: Chassis, policy: Policy, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._term = term
        self._after = ""

    async def run(self) -> None:
        repeat = partial(chores.repeat, self._chassis)
        async with asyncio.TaskGroup() as loops:
            loops.create_task(repeat("retention", self.expire_runs, chores.pace_for(self._policy.keep_runs)))
            loops.create_task(repeat("purging", self.purge_runs))
            loops.create_task(repeat("uploads", self.expire_uploads, chores.pace_for(self._policy.keep_uploads)))
            loops.create_task(repeat("drafts", self._chassis.blobs.drop_abandoned_drafts))

    async def expire_runs(self) -> bool:
        if not self._policy.keep_runs:
            return False
        before = chores.horizon(self._chassis.world.now(), self._policy.keep_runs)
        query = select(Run.id).where(*_expired(before), Run.id > self._after).order_by(Run.id).limit(RUNS_AT_ONCE)
        ids = await self._chassis.db.read(lambda session: session.scalars(query).all())
        if ids:
            await self._term.write(partial(_delete, ids=ids, before=before))
        self._after = ids[-1] if len(ids) == RUNS_AT_ONCE else ""
        return bool(self._after)

    async def purge_runs(self) -> bool:
        return await self._term.write(_date_deleted) | await self._term.write(_purge)

    async def expire_uploads(self) -> bool:
        now = self._chassis.world.now
        before = chores.horizon(now(), self._policy.keep_uploads)
        has_more = await self._term.write(uploads.release_of_deleted_runs)
        has_more |= await self._term.write(partial(uploads.expire, before=before))
        if keys := await self._chassis.db.read(partial(uploads.due_litter, now=now())):
            await self._chassis.blobs.delete(keys)
            await self._term.write(partial(uploads.forget_litter, keys=keys))
        return has_more or len(keys) == uploads.AT_ONCE


def _expired(before: datetime) -> list[ColumnElement[bool]]:
    """Members and replicas go with their parent, and a sweep that was rerun with its last try."""
    return [
        Run.parent_id.is_(None),
        ~Run.active,
        ~Run.deleted,
        Run.finished_at < before,
        ~exists().where(Attempt.run_id == Run.id, Attempt.closed_at >= before),  # a host's clock may be wrong
        Run.id.not_in(select(Sweep.earlier_id).where(Sweep.earlier_id.is_not(None))),
    ]


def _delete(tx: Transaction, ids: Sequence[str], before: datetime) -> None:
    """Each is judged again, since it may have got a rerun or a dependent meanwhile."""
    for run in tx.session.scalars(select(Run).where(Run.id.in_(ids), *_expired(before))).all():
        if not _is_awaited(tx.session, run):
            submission.delete(tx, run)


def _is_awaited(session: Session, run: Run) -> bool:
    ids = [run.id, *(sweep.run_id for sweep in store.tries_of(session, run) if run.is_sweep)]
    return session.scalar(select(Run.id).where(Run.id.in_(ids), _IS_AWAITED).limit(1)) is not None


def _date_deleted(tx: Transaction) -> bool:
    undated = select(Run.id).where(Run.deleted, Run.purge_at.is_(None)).limit(ROWS_AT_ONCE)
    dating = update(Run).where(Run.id.in_(undated)).values(purge_at=tx.now + PURGE_AFTER)
    return tx.session.connection().execute(dating).rowcount == ROWS_AT_ONCE


def _purge(tx: Transaction) -> bool:
    # A host that has not told of a job's end may return at any time, and must then hear that the job is withdrawn.
    may_run = exists().where(Attempt.run_id == Run.id, Attempt.assignment_revision > 0, Attempt.log_size.is_(None))
    has_uploads = exists().where(UploadUse.run_id == Run.id)
    due = select(Run).where(Run.deleted, Run.purge_at <= tx.now, ~_IS_AWAITED, ~may_run, ~has_uploads)
    runs = tx.session.scalars(due.limit(ROWS_AT_ONCE)).all()
    ids = [run.id for run in runs]
    for run in runs:
        if not run.parent_id:
            _count(tx.session, run)
    journal.drop_set_aside(tx, ids)
    references = Dependency.upstream_id, Dependency.run_id, Due.run_id, Sweep.run_id, Version.run_id, Service.run_id
    for column in (*references, Attempt.run_id, Run.id):
        tx.session.execute(delete(column.class_).where(column.in_(ids)))
    return len(ids) == ROWS_AT_ONCE


def _count(session: Session, run: Run) -> None:
    key = {"project": run.project, "user_name": run.user_name, "type": run.type, "status": run.status}
    if (tally := session.get(Tally, key)) is None:
        session.add(tally := Tally(**key, runs=0, retries=0))
    tally.runs, tally.retries = tally.runs + 1, tally.retries + run.retries
