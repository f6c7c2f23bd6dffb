"""Where in a pod's log a spool's bytes came from. The logs service keeps that with them, for an agent elsewhere."""

from __future__ import annotations

import asyncio
import json
import uuid
from bisect import bisect_right
from contextlib import suppress
from typing import NamedTuple

import grpc

from moorage.api.logs.v1.agent_pb2 import AppendLogRequest, AppendLogResponse
from moorage.api.logs.v1.agent_pb2_grpc import LogAgentServiceStub
from moorage.errors import NotFound, PermissionDenied
from moorage.wire.backoff import Backoff
from moorage.wire.status import from_rpc_error
from moorage_agent.pods.transcript import Place
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.spool import spooled_size

RECORD_SIZE = 256
MAX_PLACES = 10_000
ASKING_PATIENCE = 5


class Record(NamedTuple):
    spool_id: str
    """Two spools of one log may differ, since each marks the cuts that it has met."""
    start: int
    """The spool's first offset. What lies before it, only the server has."""
    place: Place

    def encoded(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decoded(cls, data: bytes) -> Record | None:
        with suppress(ValueError, TypeError):
            spool_id, start, place = json.loads(data)
            return cls(spool_id, start, Place(*place))
        return None


class Trail:
    def __init__(self, folder: AttemptFolder, stored: AppendLogResponse | None) -> None:
        """Goes on with the folder's spool if that continues what the server has, and else with a new one."""
        self._file = folder.path / "trail"
        own, theirs = _record_in(folder), Record.decoded(stored.resume_point) if stored else None
        if own and stored and not _continues(own, spooled_size(folder), theirs, stored.size):
            own = None
        if own is None:
            own = Record(uuid.uuid4().hex, stored.size if stored else 0, theirs.place if theirs else Place())
            for path in (self._file, folder.times, folder.output):
                path.unlink(missing_ok=True)
            with folder.output.open("wb") as output:
                output.truncate(own.start)
            self._file.write_bytes(own.encoded().ljust(RECORD_SIZE))
        self._record = own
        self._places = sorted({own.place, theirs.place if theirs else Place()}, key=lambda place: place.stamp)

    @property
    def start(self) -> int:
        return self._record.start

    @property
    def place(self) -> Place:
        return self._record.place

    def keep(self, place: Place) -> None:
        """After the bytes, and in place: an earlier one still leads to them, and a torn one would not."""
        if place == self.place:
            return
        self._record = self._record._replace(place=place)
        with suppress(OSError), self._file.open("r+b") as file:
            file.write(self._record.encoded().ljust(RECORD_SIZE))
        if len(self._places) >= MAX_PLACES:  # the logs service is away
            del self._places[1::2]
        self._places.append(place)

    def resume_point(self, size: int) -> bytes:
        """For a server that has that many bytes."""
        del self._places[: max(0, bisect_right(self._places, size, 1, key=lambda place: place.offset) - 1)]
        return self._record._replace(place=self._places[0]).encoded()


async def stored_log(channel: grpc.aio.Channel, attempt_id: str, folder: AttemptFolder) -> AppendLogResponse | None:
    """Waits for the logs service, unless there is a spool to go on with."""
    logs, backoff = LogAgentServiceStub(channel), Backoff()
    while True:
        try:
            stored: AppendLogResponse = await logs.AppendLog(
                AppendLogRequest(attempt_id=attempt_id), timeout=ASKING_PATIENCE
            )
            return stored
        except grpc.RpcError as failure:
            if isinstance(from_rpc_error(failure), NotFound | PermissionDenied):
                return None
            if backoff.failures >= 2 and _record_in(folder):
                return None
        await asyncio.sleep(backoff.next_delay())


def _record_in(folder: AttemptFolder) -> Record | None:
    with suppress(OSError):
        return Record.decoded((folder.path / "trail").read_bytes())
    return None


def _continues(own: Record, own_size: int, theirs: Record | None, stored_size: int) -> bool:
    is_last_writer = theirs is not None and theirs.spool_id == own.spool_id
    return own.start <= stored_size <= own_size and (is_last_writer or stored_size == own.start)
