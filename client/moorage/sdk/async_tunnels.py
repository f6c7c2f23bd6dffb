"""The async twin of `tunnels`."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import grpc

from moorage.api.proxy.v1.tunnels_pb2 import Frame, OpenTunnelRequest
from moorage.api.proxy.v1.tunnels_pb2_grpc import TunnelServiceStub
from moorage.errors import MoorageError, Unavailable
from moorage.sdk.async_connection import AsyncConnection, is_cancelling
from moorage.sdk.fetching import save
from moorage.sdk.tunnels import BROKEN, PIECE_SIZE
from moorage.wire.status import from_rpc_error

AsyncSource = Iterable[bytes] | AsyncIterable[bytes]


class AsyncTunnel:
    """Sends `source` to the job, from another task. Iterating gives what the job sends."""

    def __init__(self, call: Any, source: AsyncSource) -> None:
        self._call = call
        self._received = asyncio.Event()
        self._sender = asyncio.create_task(self._send(source))
        call.add_done_callback(lambda _: self._sender.cancel())

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        while (frame := await self._read()) is not None:
            if frame.data:
                yield frame.data
            if frame.end:
                self._received.set()
                return
        raise Unavailable(BROKEN)

    def close(self) -> None:
        self._call.cancel()

    async def pour_into(self, link: socket.socket) -> None:
        """For a tunnel whose source is that socket. Returns once both directions have ended, and closes both."""
        link.setblocking(False)
        with link, closing(self):
            try:
                with suppress(OSError):
                    async for data in self:
                        await asyncio.get_running_loop().sock_sendall(link, data)
                    link.shutdown(socket.SHUT_WR)
                    with suppress(MoorageError):
                        await self._read()  # the job may still be reading
            finally:
                self._sender.cancel()
                await asyncio.wait([self._sender])  # it must let go of the socket before that closes

    async def _read(self) -> Frame | None:
        try:
            frame = await self._call.read()
        except grpc.RpcError as error:
            raise from_rpc_error(error) from None
        except asyncio.CancelledError:
            if is_cancelling():
                raise
            # It is the call that was cancelled: by `close`, or because the source failed.
            failure = self._sender.exception() if self._sender.done() and not self._sender.cancelled() else None
            raise Unavailable(BROKEN) from failure
        return frame if isinstance(frame, Frame) else None

    async def _send(self, source: AsyncSource) -> None:
        try:
            async for data in source if isinstance(source, AsyncIterable) else _each_of(source):
                await self._call.write(OpenTunnelRequest(frame=Frame(data=data)))
            await self._call.write(OpenTunnelRequest(frame=Frame(end=True)))
            await self._received.wait()
            await self._call.done_writing()
        except (grpc.RpcError, asyncio.InvalidStateError):
            pass  # the call has ended, and its reader learns why
        except Exception:
            self._call.cancel()
            raise


async def open_tunnel(connection: AsyncConnection, opening: OpenTunnelRequest, source: AsyncSource) -> AsyncTunnel:
    stub = TunnelServiceStub(connection.channel)

    async def connect() -> Any:
        call: Any = stub.OpenTunnel()
        with ExitStack() as on_failure:
            on_failure.callback(call.cancel)
            with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the read knows why
                await call.write(opening)
            if not isinstance(await call.read(), Frame):
                raise Unavailable(BROKEN)
            on_failure.pop_all()
        return call

    return AsyncTunnel(await connection.call(connect), source)


async def unpack(tunnel: AsyncTunnel, destination: Path) -> None:
    loop, pieces = asyncio.get_running_loop(), aiter(tunnel)

    async def next_piece() -> bytes:
        return await anext(pieces, b"")

    def take() -> bytes:
        return asyncio.run_coroutine_threadsafe(next_piece(), loop).result()

    with closing(tunnel):  # which also ends the thread, if this is cancelled
        await asyncio.to_thread(save, iter(take, b""), destination)


async def pieces_of(link: socket.socket) -> AsyncGenerator[bytes, None]:
    link.setblocking(False)
    with suppress(OSError):
        while data := await asyncio.get_running_loop().sock_recv(link, PIECE_SIZE):
            yield data


async def _each_of(pieces: Iterable[bytes]) -> AsyncGenerator[bytes, None]:
    for data in pieces:
        yield data
