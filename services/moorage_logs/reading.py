"""One caller's way through one log."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from moorage.api.jobs.v1.internal_pb2 import AttemptRecord, AwaitAttemptRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.logs.v1.logs_pb2 import LogChunk, LogEnd, ReadLogsRequest
from moorage.errors import NotFound
from moorage_chassis.blobs import BlobMissing
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_logs import chunks, store

STRAGGLER_PATIENCE = 30.0
SEGMENTS_AT_ONCE = 64
MAX_TIME_NS = (1 << 63) - 1


class Reader:
    def __init__(self, chassis: Chassis, request: ReadLogsRequest, record: AttemptRecord) -> None:
        self._chassis = chassis
        self._request = request
        self._record = record
        self._attempt_id = record.attempt.id
        self._offset = request.offset
        self._since_ns = min(request.since.ToNanoseconds(), MAX_TIME_NS)
        self._missing_key = ""

    async def read(self) -> AsyncGenerator[LogChunk | LogEnd, None]:
        with self._chassis.db.wakeups.subscribe(store.topic_of(self._attempt_id)) as alarm:
            ending = asyncio.create_task(self._await_end())
            ending.add_done_callback(lambda _: alarm.ring())
            try:
                size = await self._settled_size(alarm)
                await self._skip_ahead()
                first = [LogChunk(offset=self._offset)]
                if self._offset < size:  # before any reply, or a client would take each failing try for progress
                    first += [chunk async for chunk in self._next_chunks(1)]
                for chunk in first:
                    yield chunk
                while True:
                    while self._offset < size:
                        async for chunk in self._next_chunks(SEGMENTS_AT_ONCE):
                            yield chunk
                    if self._record.finished:
                        yield self._end(size)
                    if self._record.finished or not self._request.follow:
                        return
                    await alarm.wait()
                    if ending.done():
                        self._record = ending.result()
                    size = await self._settled_size(alarm)
            finally:
                if not ending.cancel() and not ending.cancelled():
                    ending.exception()  # or asyncio would log it as overlooked

    async def _await_end(self) -> AttemptRecord:
        if self._request.follow and not self._record.finished:
            jobs = JobsInternalServiceStub(self._chassis.peer("jobs"))
            async for record in jobs.AwaitAttempt(AwaitAttemptRequest(id=self._attempt_id)):
                return record
        return self._record

    async def _size(self) -> int:
        """It also tells a reader of a log that expires under it."""
        return await self._chassis.db.read(partial(store.size_of, attempt_id=self._attempt_id))

    async def _settled_size(self, alarm: Alarm) -> int:
        """For a finished attempt, waits as long as its last bytes keep arriving."""
        clock = asyncio.get_running_loop().time
        last_size, deadline = -1, 0.0
        while True:
            size = await self._size()
            if size > last_size:
                last_size, deadline = size, clock() + STRAGGLER_PATIENCE
            if size >= self._record.attempt.log_size or clock() >= deadline:
                return size
            await alarm.wait(deadline - clock())

    def _end(self, size: int) -> LogEnd:
        attempt = self._record.attempt
        incomplete = not attempt.HasField("log_size") or size < attempt.log_size
        return LogEnd(size=size, dropped=attempt.log_dropped, incomplete=incomplete)

    async def _skip_ahead(self) -> None:
        if self._since_ns:
            find = partial(store.offset_near_time, attempt_id=self._attempt_id, time_ns=self._since_ns)
            self._offset = max(self._offset, await self._chassis.db.read(find))
        while self._request.HasField("tail"):
            try:
                self._offset = max(self._offset, await self._start_of_tail())
                return
            except BlobMissing as missing:
                await self._forgive_once(str(missing))

    async def _start_of_tail(self) -> int:
        db, blobs = self._chassis.db, self._chassis.blobs
        last = await db.read(partial(store.last_segment, attempt_id=self._attempt_id))
        if last is None or not self._request.tail:
            return last.stop if last else 0
        count = self._request.tail + (await store.get_segment(blobs, last)).data.endswith(b"\n")
        found = await db.read(partial(store.find_newline, last=last, count_from_end=count))
        return chunks.after_newline(await store.get_segment(blobs, found[0]), found[1]) if found else 0

    async def _next_chunks(self, limit: int) -> AsyncIterator[LogChunk]:
        find = partial(store.segments_from, attempt_id=self._attempt_id, offset=self._offset, limit=limit)
        segments = await self._chassis.db.read(find)
        if not segments:
            await self._size()
            raise NotFound("That log has been deleted.", reason="RUN_NOT_FOUND")
        for segment in segments:
            try:
                chunk = chunks.from_offset(await store.get_segment(self._chassis.blobs, segment), self._offset)
            except BlobMissing:
                await self._forgive_once(segment.key)
                return
            self._offset = segment.stop
            if self._since_ns:
                chunk = chunks.from_time(chunk, self._since_ns)
            if chunk.data:
                self._since_ns = 0
                yield chunk

    async def _forgive_once(self, key: str) -> None:
        """A segment may have been merged since its row was read. If the row still names it, it is lost."""
        if key == self._missing_key:
            await self._size()
            raise NotFound(f"The server's blob store has lost the log segment `{key}`.", reason="SEGMENT_LOST")
        self._missing_key = key
