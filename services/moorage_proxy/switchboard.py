"""Where the caller's end of a tunnel meets its host's."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import grpc

from moorage.api.proxy.v1.agent_pb2 import AnswerDialRequest, Dial
from moorage.api.proxy.v1.tunnels_pb2 import Frame, Target
from moorage.errors import FailedPrecondition, NotFound, ResourceExhausted
from moorage_chassis.service import Chassis
from moorage_proxy import store


@dataclass
class Line:
    """Each side reads the other's requests itself, so a slow reader slows the sender and nothing piles up here."""

    instance_id: str
    from_caller: AsyncIterator[Frame]
    from_host: asyncio.Future[AsyncIterator[AnswerDialRequest]] = field(default_factory=asyncio.Future)
    closed: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Switchboard:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._lines: dict[str, Line] = {}
        self._open: Counter[tuple[str, int]] = Counter()

    @asynccontextmanager
    async def call(
        self,
        instance_id: str,
        attempt_id: str,
        target: Target,
        frames: AsyncIterator[Frame],
        patience: float,
        most: int,
    ) -> AsyncIterator[AsyncIterator[Frame]]:
        """Gives the host's frames. Raises TimeoutError if it does not answer. Callers with one `most` share it."""
        if self._open[attempt_id, most] >= most:
            raise ResourceExhausted(f"That job already has {most} open connections.")
        dial = Dial(id=self._chassis.world.new_id(), attempt_id=attempt_id, target=target)
        line = self._lines[dial.id] = Line(instance_id, frames)
        self._open[attempt_id, most] += 1
        try:
            await self._chassis.db.write(lambda tx: store.add_dial(tx, instance_id, dial, self._chassis.wiring.address))
            async with asyncio.timeout(patience):
                from_host = await line.from_host
            yield _frames_of(from_host)
        finally:
            del self._lines[dial.id]
            self._open -= {(attempt_id, most): 1}
            line.closed.set_result(None)

    async def locate(self, request: object) -> str:
        """A host's answer may come to any replica, and belongs to the one that holds the caller."""
        if not isinstance(request, AnswerDialRequest) or request.dial_id in self._lines or "\0" in request.dial_id:
            return ""
        replica = await self._chassis.db.read(partial(store.replica_of, dial_id=request.dial_id))
        return "" if replica == self._chassis.wiring.address else replica

    def answer(self, dial_id: str, instance_id: str, from_host: AsyncIterator[AnswerDialRequest]) -> Line:
        line = self._lines.get(dial_id)
        if line is None or line.instance_id != instance_id or line.from_host.done():
            raise NotFound("Nobody waits for that tunnel.")
        line.from_host.set_result(from_host)
        return line


async def _frames_of(answers: AsyncIterator[AnswerDialRequest]) -> AsyncIterator[Frame]:
    with suppress(grpc.aio.UsageError, grpc.aio.AbortError):  # the host has hung up, or its call was ended
        async for answer in answers:
            if answer.problem:
                raise FailedPrecondition(answer.problem, reason="TUNNEL_FAILED")
            yield answer.frame
