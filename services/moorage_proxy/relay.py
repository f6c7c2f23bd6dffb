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

UNREACHED_HEADER = "x-moorage-unreached"
DIAL_PATIENCE = 10.0
MAX_CONNECTIONS_PER_REPLICA = 4096
PIECE_SIZE = 1 << 18

_NOTICE = b"No replica of the service could be reached.\n"
_UNREACHED = (
    f"HTTP/1.1 503 Service Unavailable\r\n{UNREACHED_HEADER}: 1\r\nretry-after: 10\r\nconnection: close\r\n"
    f"content-length: {len(_NOTICE)}\r\n\r\n"
).encode() + _NOTICE
# An empty SETTINGS frame, and a GOAWAY which says that no stream was processed.
_UNREACHED_HTTP2 = bytes.fromhex("000000 04 00 00000000  000008 07 00 00000000 00000000 00000000")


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
                writer.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if not await self._carry(replica, reader, writer):
                self._surveyor.suspect(replica.attempt_id)
                await _have_it_retried(reader, writer)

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
        """Returns whether the replica was reached. Until then, nothing is read from Envoy."""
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
                    reached.set()
                    writer.write(frame.data)
                    await writer.drain()
                    if frame.end:
                        break
        return reached.is_set()


async def _have_it_retried(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """To Envoy a tunnel is connected from the start, so only an answer can tell it that the request is unseen."""
    writer.write(_UNREACHED_HTTP2 if await reader.readexactly(4) == b"PRI " else _UNREACHED)
    async with asyncio.timeout(DIAL_PATIENCE):
        while await reader.read(PIECE_SIZE):
            pass
