"""Removes the output of jobs that ended long ago. The log's row stays, so that a reader is told what became of it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

import grpc
from sqlalchemy import delete, select

from moorage.api.jobs.v1.internal_pb2 import GetAttemptRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.errors import NotFound
from moorage.wire.status import from_rpc_error
from moorage.wire.times import as_datetime
from moorage_chassis import chores
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_logs import store
from moorage_logs.tables import Log, Segment

LOGS_AT_ONCE = 50
PATIENCE = 60


class Retention:
    def __init__(self, chassis: Chassis, keep: timedelta, term: Term) -> None:
        self._chassis = chassis
        self._keep = keep
        self._term = term
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def run(self) -> None:
        await chores.repeat(self._chassis, "retention", self.expire_logs, chores.pace_for(self._keep))

    async def expire_logs(self) -> bool:
        before = chores.horizon(self._chassis.world.now(), self._keep)
        due = select(Log).where(Log.aging_since < before).limit(LOGS_AT_ONCE)
        if not (logs := await self._chassis.db.read(lambda session: session.scalars(due).all())):
            return False
        ends = {log.attempt_id: await self._end_of(log) for log in logs if not log.expired_at}
        await self._term.write(partial(_judge, ends=ends, before=before))
        expired = [log for log in logs if log.expired_at or ends[log.attempt_id] < before]
        for log in expired:  # after readers know why, and before the row forgets that there is work left
            await self._chassis.blobs.delete_under(store.folder_of(log))
        await self._term.write(partial(_close, attempt_ids=[log.attempt_id for log in expired]))
        return len(logs) == LOGS_AT_ONCE

    async def _end_of(self, log: Log) -> datetime:
        """Or, while its job goes on, a time before that."""
        now = self._chassis.world.now()
        try:
            record = await self._jobs.GetAttempt(GetAttemptRequest(id=log.attempt_id), timeout=PATIENCE)
        except grpc.RpcError as error:
            if isinstance(from_rpc_error(error), NotFound):  # its run was deleted
                return chores.DAWN
            raise
        return as_datetime(record.close_time) if record.finished else now


def _judge(tx: Transaction, ends: Mapping[str, datetime], before: datetime) -> None:
    for log in tx.session.scalars(select(Log).where(Log.attempt_id.in_(ends))).all():
        log.aging_since = ends[log.attempt_id]
        if ends[log.attempt_id] < before:
            log.expired_at, log.loose_segments = tx.now, 0


def _close(tx: Transaction, attempt_ids: Sequence[str]) -> None:
    tx.session.execute(delete(Segment).where(Segment.attempt_id.in_(attempt_ids)))
    for log in tx.session.scalars(select(Log).where(Log.attempt_id.in_(attempt_ids))).all():
        log.aging_since = None
