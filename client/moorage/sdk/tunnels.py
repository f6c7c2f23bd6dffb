"""Connections into a job, through the gateway."""

import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from moorage.api.proxy.v1.tunnels_pb2 import Frame, OpenTunnelRequest, Target
from moorage.api.proxy.v1.tunnels_pb2_grpc import TunnelServiceStub
from moorage.errors import Unavailable
from moorage.sdk.connection import Connection
from moorage.wire.status import from_rpc_error

PIECE_SIZE = 1 << 18
SSH = Target(ssh=Empty())
PRESENCE = Target(presence=Empty())
BROKEN = "The connection to the job broke."

Source = Iterable[bytes]


class Tunnel:
    """Sends `source` to the job, from another thread. Iterating gives what the job sends."""

    def __init__(self, connection: Connection, opening: OpenTunnelRequest, source: Source) -> None:
        self._stub = TunnelServiceStub(connection.channel)
        self._opening = opening
        self._source = source
        self._received = threading.Event()
        self._call: Any = connection.call(self._connect)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for frame in self._call:
                if frame.data:
                    yield frame.data
                if frame.end:
                    self._received.set()
                    return
        except grpc.RpcError as error:
            raise from_rpc_error(error) from None
        raise Unavailable(BROKEN)

    def close(self) -> None:
        self._call.cancel()
        self._received.set()

    def pour_into(self, link: socket.socket) -> None:
        """For a tunnel whose source is that socket. Returns once both directions have ended, and closes both."""
        with link, closing(self):
            try:
                with suppress(OSError, grpc.RpcError):
                    for data in self:
                        link.sendall(data)
                    link.shutdown(socket.SHUT_WR)
                    list(self._call)  # the job may still be reading
            finally:
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)  # or its reader would wait for ever

    def _connect(self) -> Any:
        """Nothing is taken from the source before the connection is made, so this is safe to repeat."""
        decided, made = threading.Event(), threading.Event()

        def requests() -> Iterator[OpenTunnelRequest]:
            yield self._opening
            if decided.wait() and made.is_set():
                yield from (OpenTunnelRequest(frame=Frame(data=data)) for data in self._source)
                yield OpenTunnelRequest(frame=Frame(end=True))
                self._received.wait()

        call = self._stub.OpenTunnel(requests())
        try:
            if next(call, None) is None:
                raise Unavailable(BROKEN)
            made.set()
        finally:
            decided.set()
        return call


def open_tunnel(connection: Connection, opening: OpenTunnelRequest, source: Source) -> Tunnel:
    return Tunnel(connection, opening, source)


def unpack(tunnel: Tunnel, destination: Path) -> None:
    """Saves the tar that the tunnel brings, and closes it."""
    from moorage.sdk.fetching import save  # most commands need none of its imports

    with closing(tunnel):
        save(tunnel, destination)


def pieces_of(link: socket.socket) -> Iterator[bytes]:
    with suppress(OSError):
        while data := link.recv(PIECE_SIZE):
            yield data
