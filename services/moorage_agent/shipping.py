"""Copies spools to the logs service."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import aclosing

import grpc

from moorage.api.logs.v1.agent_pb2 import AppendLogRequest
from moorage.api.logs.v1.agent_pb2_grpc import LogAgentServiceStub
from moorage.api.logs.v1.logs_pb2 import LogChunk, TimeMark
from moorage.errors import InvalidArgument, NotFound, PermissionDenied
from moorage.wire.backoff import Backoff
from moorage.wire.status import from_rpc_error
from moorage.wire.times import timestamp_of_ns
from moorage_agent.bells import rings
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.spool import first_kept, free_spool, read_spool, spooled_size

log = logging.getLogger(__name__)

CHUNK_SIZE = 1 << 20
# Each attempt has one call under way at most, and they take turns, so a flood cannot crowd out a quiet job.
CALLS_AT_ONCE = 4
# Lets lines gather, since every append costs the server a file and a commit.
PAUSE_AFTER_SMALL_CHUNK = 0.02
# An older acknowledgement is asked for again before the spool goes, since the server may have been restored meanwhile.
TRUSTED_FOR = 2.0


class Shipper:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._logs = LogAgentServiceStub(channel)
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)
        self._stored: dict[AttemptFolder, int] = {}
        self._doubted: set[AttemptFolder] = set()

    def doubt(self) -> None:
        """A server that was restored has less than it has acknowledged."""
        self._doubted |= set(self._stored)
        self._stored.clear()

    def free_spools(self) -> None:
        for folder, stored in list(self._stored.items()):
            free_spool(folder, stored)

    async def ship(
        self,
        attempt_id: str,
        folder: AttemptFolder,
        start: int = 0,
        resume_point: Callable[[int], bytes] = lambda size: b"",
    ) -> None:
        """Returns when the job has ended and the server has all of its output, or wants none of it.

        The spool has nothing before `start`.
        """
        stored = max(start, first_kept(folder))  # the first answer corrects this for an adopted attempt
        clock, heard_at = asyncio.get_running_loop().time, math.inf

        async def send(*, even_nothing: bool = False) -> None:
            nonlocal stored, heard_at
            while stored < (size := spooled_size(folder)) or even_nothing:
                small, even_nothing = size - stored < CHUNK_SIZE, False
                earlier, stored = stored, await self._append(attempt_id, folder, stored, resume_point)
                if stored < earlier and stored < max(start, first_kept(folder)):
                    raise NotFound("it has lost output that this host no longer has")
                self._stored[folder] = stored
                await asyncio.sleep(PAUSE_AFTER_SMALL_CHUNK if small else 0)
                heard_at = clock()

        try:
            async with aclosing(rings(folder.output_bell)) as bell:
                async for _ in bell:
                    if folder in self._doubted:
                        self._doubted.remove(folder)
                        stored = max(start, first_kept(folder))
                    await send()
            if clock() - heard_at > TRUSTED_FOR:
                await send(even_nothing=True)
        except (NotFound, PermissionDenied, InvalidArgument) as refusal:
            log.warning("the server takes no more output of attempt %s: %s", attempt_id, refusal)
        finally:
            self._stored.pop(folder, None)
            self._doubted.discard(folder)

    async def _append(
        self, attempt_id: str, folder: AttemptFolder, offset: int, resume_point: Callable[[int], bytes]
    ) -> int:
        backoff = Backoff()
        while True:
            try:
                async with self._turns:
                    chunk = await asyncio.to_thread(_read_chunk, folder, offset)
                    point = resume_point(offset + len(chunk.data))
                    reply = await self._logs.AppendLog(
                        AppendLogRequest(attempt_id=attempt_id, chunk=chunk, resume_point=point)
                    )
                return int(reply.size)
            except grpc.RpcError as failure:
                error = from_rpc_error(failure)
                if isinstance(error, NotFound | PermissionDenied | InvalidArgument):
                    raise error from None
            await asyncio.sleep(backoff.next_delay())


def _read_chunk(folder: AttemptFolder, offset: int) -> LogChunk:
    data, marks = read_spool(folder, offset, CHUNK_SIZE)
    times = (TimeMark(offset=mark.offset, time=timestamp_of_ns(mark.time_ns)) for mark in marks)
    return LogChunk(offset=offset, data=data, marks=times)
