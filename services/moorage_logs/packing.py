"""Merges small segments, so that a job that prints line by line does not leave a file for each line."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from sqlalchemy import delete, select

from moorage.api.logs.v1 import logs_pb2 as pb
from moorage_chassis.blobs import BlobMissing
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_logs import chunks, store
from moorage_logs.tables import Log, Segment

LOGS_AT_ONCE = 100
SEGMENTS_AT_ONCE = 1000
READS_AT_ONCE = 8


class Packer:
    def __init__(self, chassis: Chassis, term: Term) -> None:
        self._chassis = chassis
        self._term = term

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(store.PACKING_TOPIC) as alarm:
            await self._chassis.reconcile("packing", self.run_pass, alarm)

    async def run_pass(self) -> datetime | None:
        due = select(Log).where(Log.loose_segments >= store.PACK_AFTER).limit(LOGS_AT_ONCE)
        logs = await self._chassis.db.read(lambda session: session.scalars(due).all())
        for log in logs:
            await self._pack(log)
        return self._chassis.world.now() if logs else None

    async def _pack(self, log: Log) -> None:
        blobs = self._chassis.blobs
        find = partial(store.segments_from, attempt_id=log.attempt_id, offset=log.packed_size, limit=SEGMENTS_AT_ONCE)
        loose = await self._chassis.db.read(find)
        merged, replaced = [], []
        for group in chunks.packs(loose):
            with suppress(BlobMissing):  # a segment that is lost must not stop the packing of every log
                merged.append(await store.put_segment(blobs, log, await self._joined(group)))
                replaced += group
        if await self._term.write(partial(_swap, loose=loose, merged=merged, replaced=replaced)):
            await blobs.delete([segment.key for segment in replaced])
        elif merged:
            await blobs.delete_under(store.folder_of(log))

    async def _joined(self, group: Sequence[Segment]) -> pb.LogChunk:
        """One read after another, S3 would be slower than a few jobs that print."""
        parts: list[pb.LogChunk] = []
        for start in range(0, len(group), READS_AT_ONCE):
            some = group[start : start + READS_AT_ONCE]
            parts += await asyncio.gather(*(store.get_segment(self._chassis.blobs, segment) for segment in some))
        return chunks.joined(parts)


def _swap(tx: Transaction, loose: Sequence[Segment], merged: list[Segment], replaced: list[Segment]) -> bool:
    """Returns False if the log was deleted or has expired meanwhile."""
    log = tx.session.get(Log, loose[0].attempt_id) if loose else None
    if log is None or log.expired_at:
        return False
    stops = [segment.stop for segment in replaced]
    tx.session.execute(delete(Segment).where(Segment.attempt_id == log.attempt_id, Segment.stop.in_(stops)))
    tx.session.add_all(merged)
    log.packed_size, log.loose_segments = loose[-1].stop, log.loose_segments - len(loose)
    return True
