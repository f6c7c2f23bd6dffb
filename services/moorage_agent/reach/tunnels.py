"""Answers the dials of users who reach into jobs."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, nullcontext, suppress
from typing import Any, Protocol

import grpc

from moorage.api.proxy.v1.agent_pb2 import AnswerDialRequest, Dial, WatchDialsRequest
from moorage.api.proxy.v1.agent_pb2_grpc import TunnelAgentServiceStub
from moorage.api.proxy.v1.tunnels_pb2 import Frame
from moorage.errors import FailedPrecondition
from moorage.wire.backoff import Backoff
from moorage.wire.watch import follow
from moorage_agent.reach.presence import Presence

log = logging.getLogger(__name__)

PIECE_SIZE = 1 << 18
# No service has it, so Envoy answers by itself.
KNOCK = "/moorage.Envoy/Knock"
KNOCK_TIMEOUT = 2


class Attempt(Protocol):
    """Of any runtime."""

    presence: Presence
    ended: asyncio.Event

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]: ...


class Tunnels:
    def __init__(
        self,
        channel: grpc.aio.Channel,
        attempts: Mapping[str, Attempt],
        archive_of: Callable[[str, str], AsyncGenerator[bytes, None]],
    ) -> None:
        """`archive_of` takes an attempt's id and a path in it."""
        self._proxy = TunnelAgentServiceStub(channel)
        self._knock: Any = channel.unary_unary(KNOCK)
        self._attempts = attempts
        self._archive_of = archive_of
        self._open: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        async for batch in follow(lambda at: self._proxy.WatchDials(WatchDialsRequest(cursor=at)), Backoff()):
            for dial in batch.items:
                self._open.add(task := asyncio.create_task(self._answer(dial)))
                task.add_done_callback(self._open.discard)

    async def _answer(self, dial: Dial) -> None:
        # An Envoy that is leaving says so only with a reply, and would soon cut a tunnel that had begun on it.
        with suppress(grpc.RpcError):
            await self._knock(b"", timeout=KNOCK_TIMEOUT)
        call: Any = self._proxy.AnswerDial()
        attempt = self._attempts.get(dial.attempt_id)
        try:
            await call.write(AnswerDialRequest(dial_id=dial.id))
            if await call.read() is not grpc.aio.EOF:
                with attempt.presence.visit() if attempt else nullcontext():
                    await self._serve(_Line(call), dial, attempt)
        except (grpc.RpcError, asyncio.InvalidStateError):
            pass  # the user has hung up
        except Exception:
            log.exception("a tunnel to attempt %s failed", dial.attempt_id)
        finally:
            call.cancel()

    async def _serve(self, line: _Line, dial: Dial, attempt: Attempt | None) -> None:
        kind = dial.target.WhichOneof("kind")
        if kind == "path":
            work = self._send_files(line, dial)
        elif attempt is None or attempt.ended.is_set():
            work = _refuse("That job has ended.")
        elif kind == "presence":
            work = line.send(Frame())
        else:
            line.may_receive.clear()  # or bytes that come before the job has accepted would have nowhere to go
            work = self._relay(line, dial, attempt)
        sending = asyncio.ensure_future(line.finish(work, attempt.ended if attempt and kind == "presence" else None))
        try:
            await line.receive()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send_files(self, line: _Line, dial: Dial) -> None:
        archive = self._archive_of(dial.attempt_id, dial.target.path)
        await line.send(Frame())
        async with aclosing(archive) as pieces:
            async for data in pieces:
                await line.send(Frame(data=data))

    async def _relay(self, line: _Line, dial: Dial, attempt: Attempt) -> None:
        port = dial.target.port
        try:
            reader, line.sink = await attempt.connect(port)
        except OSError as error:
            problem = f"Nothing in the job listens on port {port}." if port else f"Cannot reach the job's SSH: {error}."
            raise FailedPrecondition(problem) from None
        finally:
            line.may_receive.set()
        await line.send(Frame())
        with suppress(ConnectionError):
            while data := await reader.read(PIECE_SIZE):
                await line.send(Frame(data=data))


class _Line:
    def __init__(self, call: Any) -> None:
        self._call = call
        self.sink: asyncio.StreamWriter | None = None
        self.may_receive = asyncio.Event()
        self.may_receive.set()

    async def send(self, frame: Frame) -> None:
        await self._call.write(AnswerDialRequest(frame=frame))

    async def finish(self, work: Awaitable[None], then: asyncio.Event | None) -> None:
        try:
            await work
            if then:
                await then.wait()
            await self.send(Frame(end=True))
        except (FailedPrecondition, OSError) as error:
            await self._call.write(AnswerDialRequest(problem=str(error).encode(errors="replace").decode()))

    async def receive(self) -> None:
        """Until the user hangs up."""
        try:
            while (frame := await self._call.read()) is not grpc.aio.EOF:
                await self.may_receive.wait()
                if self.sink and not self.sink.is_closing():
                    with suppress(OSError):  # the job reads no more, but may still have written
                        self.sink.write(frame.data)
                        await self.sink.drain()
                        if frame.end:
                            self.sink.write_eof()
        finally:
            if self.sink:
                self.sink.close()


async def _refuse(problem: str) -> None:
    raise FailedPrecondition(problem)
