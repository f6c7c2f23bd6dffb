"""Answers the dials of users who reach into jobs."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Mapping
from contextlib import aclosing, nullcontext, suppress
from typing import Any

import grpc

from moorage.api.jobs.v1.agent_pb2 import Health
from moorage.api.proxy.v1.agent_pb2 import AnswerDialRequest, Dial, WatchDialsRequest
from moorage.api.proxy.v1.agent_pb2_grpc import TunnelAgentServiceStub
from moorage.api.proxy.v1.tunnels_pb2 import Frame
from moorage.errors import FailedPrecondition
from moorage.wire.backoff import Backoff
from moorage.wire.watch import follow
from moorage_agent.attempt import Attempt
from moorage_agent.host import Host
from moorage_agent.reach import fetching

log = logging.getLogger(__name__)

PIECE_SIZE = 1 << 18


class Tunnels:
    def __init__(self, channel: grpc.aio.Channel, attempts: Mapping[str, Attempt], host: Host) -> None:
        self._proxy = TunnelAgentServiceStub(channel)
        self._attempts = attempts
        self._host = host
        self._open: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        async for batch in follow(lambda at: self._proxy.WatchDials(WatchDialsRequest(cursor=at)), Backoff()):
            for dial in batch.items:
                self._open.add(task := asyncio.create_task(self._answer(dial)))
                task.add_done_callback(self._open.discard)

    async def _answer(self, dial: Dial) -> None:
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
            work = self._send_files(line, dial, attempt)
        elif attempt is None or attempt.ended.is_set():
            work = _refuse("That job has ended.")
        elif kind == "presence":
            work = line.send(Frame())
        else:
            work = self._relay(line, dial, attempt)
        sending = asyncio.ensure_future(line.finish(work, attempt.ended if attempt and kind == "presence" else None))
        try:
            await line.receive()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send_files(self, line: _Line, dial: Dial, attempt: Attempt | None) -> None:
        if not (order := self._host.leftovers.find(os.path.basename(dial.attempt_id)) or (attempt and attempt.order)):
            raise FailedPrecondition(fetching.GONE)
        await line.send(Frame())
        async with aclosing(fetching.archive_of(order, dial.target.path, self._host.engine)) as pieces:
            async for data in pieces:
                await line.send(Frame(data=data))

    async def _relay(self, line: _Line, dial: Dial, attempt: Attempt) -> None:
        port = dial.target.port
        try:
            reader, line.sink = await (_connect_to(port, attempt.health) if port else attempt.door.connect())
        except OSError as error:
            problem = f"Nothing in the job listens on port {port}." if port else f"Cannot reach the job's SSH: {error}."
            raise FailedPrecondition(problem) from None
        await line.send(Frame())
        with suppress(ConnectionError):
            while data := await reader.read(PIECE_SIZE):
                await line.send(Frame(data=data))


class _Line:
    def __init__(self, call: Any) -> None:
        self._call = call
        self.sink: asyncio.StreamWriter | None = None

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
                if self.sink and not self.sink.is_closing():
                    with suppress(OSError):  # the job reads no more, but may still have written
                        self.sink.write(frame.data)
                        await self.sink.drain()
                        if frame.end:
                            self.sink.write_eof()
        finally:
            if self.sink:
                self.sink.close()


async def _connect_to(port: int, health: Health) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        return await asyncio.open_connection(
            health.address if port == health.port else "127.0.0.1", port, limit=PIECE_SIZE
        )
    except ConnectionRefusedError:
        return await asyncio.open_connection("::1", port, limit=PIECE_SIZE)


async def _refuse(problem: str) -> None:
    raise FailedPrecondition(problem)
