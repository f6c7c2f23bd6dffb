"""Carries Envoy's connections to replicas that it cannot reach, through their hosts' agents."""

import asyncio
import http.client
import io
from collections.abc import AsyncIterator
from contextlib import closing, suppress

from moorage.api.jobs.v1.internal_pb2 import ReplicaRecord
from moorage.api.proxy.v1.tunnels_pb2 import Frame, Target
from moorage.errors import MoorageError
from moorage_chassis.envoy.credentials import envoy_of
from moorage_chassis.rpc import addresses
from moorage_chassis.service import Chassis
from moorage_proxy.landscape import Landscape
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.switchboard import Switchboard

DIAL_PATIENCE = 10.0
MAX_CONNECTIONS_PER_REPLICA = 4096
PIECE_SIZE = 1 << 18

_OPENED = b"HTTP/1.1 200 OK\r\n\r\n"
_FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n"
_UNREACHED = b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n"


class Relay:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, switchboard: Switchboard, address: str) -> None:
        self._service_key = chassis.wiring.service_key.encode()
        self._surveyor = surveyor
        self._switchboard = switchboard
        self._address = address
        self._identity = chassis.wiring.identity
        self._indexed: Landscape | None = None
        self._replicas: dict[str, tuple[str, ReplicaRecord]] = {}

    async def run(self) -> None:
        listener, tls = addresses.listen(self._address), self._identity.as_side_server() if self._identity else None
        server = await asyncio.start_server(
            self._serve, sock=listener, ssl=tls, limit=PIECE_SIZE, backlog=addresses.BACKLOG
        )
        with closing(server):
            await asyncio.Event().wait()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broken = OSError, EOFError, asyncio.LimitOverrunError, http.client.HTTPException, MoorageError
        with closing(writer), suppress(*broken, asyncio.CancelledError):
            if (replica := await self._admit(await reader.readuntil(b"\r\n\r\n"))) is None:
                writer.write(_FORBIDDEN)
            elif not await self._carry(replica, reader, writer):
                self._surveyor.suspect(replica.attempt_id)
                writer.write(_UNREACHED)

    async def _admit(self, head: bytes) -> ReplicaRecord | None:
        line, _, rest = head.partition(b"\r\n")
        attempt_id = line.decode(errors="replace").removeprefix("CONNECT ").partition(":")[0]
        credential = http.client.parse_headers(io.BytesIO(rest)).get("authorization", "").removeprefix("Bearer ")
        if (landscape := await self._surveyor.current()) is not self._indexed:
            owned = ((key, replica) for key, site in landscape.sites.items() for replica in site.record.replicas)
            self._indexed, self._replicas = landscape, {replica.attempt_id: (key, replica) for key, replica in owned}
        service_id, replica = self._replicas.get(attempt_id, ("", None))
        is_allowed = replica and landscape.sites[service_id].is_served_by(envoy_of(credential, self._service_key))
        return replica if is_allowed else None

    async def _carry(self, replica: ReplicaRecord, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Returns whether the replica was reached. Only then does the tunnel open, and Envoy send the request."""
        reached = asyncio.Event()

        async def from_envoy() -> AsyncIterator[Frame]:
            await reached.wait()
            with suppress(OSError):
                while data := await reader.read(PIECE_SIZE):
                    yield Frame(data=data)

        target, limits = Target(port=replica.health.port), (DIAL_PATIENCE, MAX_CONNECTIONS_PER_REPLICA)
        with suppress(MoorageError, TimeoutError):
            async with self._switchboard.call(
                replica.instance_id, replica.attempt_id, target, from_envoy(), *limits
            ) as from_host:
                async for frame in from_host:
                    if not reached.is_set():
                        writer.write(_OPENED)
                        reached.set()
                    writer.write(frame.data)
                    await writer.drain()
                    if frame.end:
                        break
        return reached.is_set()
