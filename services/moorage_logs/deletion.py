"""Removes the logs of deleted runs."""

import asyncio
from datetime import datetime
from functools import partial

from moorage.api.jobs.v1.internal_pb2 import WatchDeletedRunsRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.wire.watch import follow
from moorage_chassis.db.tables import Bookmark
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_logs import store

WATCH = "deleted-runs"
RUNS_AT_ONCE = 500
FOLDERS_AT_ONCE = 8


class Deleter:
    def __init__(self, chassis: Chassis, term: Term) -> None:
        self._chassis = chassis
        self._term = term

    async def run(self) -> None:
        await self._chassis.reconcile("deletion", self._follow, Alarm())

    async def _follow(self) -> datetime | None:
        jobs = JobsInternalServiceStub(self._chassis.peer("jobs"))
        bookmark = await self._chassis.db.read(lambda session: session.get(Bookmark, WATCH))
        backoff, cursor = self._chassis.world.backoff(), bookmark.cursor if bookmark else ""
        async for batch in follow(
            lambda at: jobs.WatchDeletedRuns(WatchDeletedRunsRequest(cursor=at)), backoff, cursor
        ):
            await self._delete(batch.items, batch.cursor)
        return None

    async def _delete(self, run_ids: list[str], cursor: str) -> None:
        for start in range(0, len(run_ids), RUNS_AT_ONCE):
            await self._term.write(partial(store.delete_logs, run_ids=run_ids[start : start + RUNS_AT_ONCE]))
        for start in range(0, len(run_ids), FOLDERS_AT_ONCE):
            await asyncio.gather(*map(self._chassis.blobs.delete_under, run_ids[start : start + FOLDERS_AT_ONCE]))
        await self._term.write(lambda tx: tx.session.merge(Bookmark(watch=WATCH, cursor=cursor)))
