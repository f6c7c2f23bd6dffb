"""What a service is given, and what it gives back."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import grpc

from moorage.wire.channels import with_token
from moorage_chassis.blobs import BlobStore, open_shelf
from moorage_chassis.db.database import Database
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import Schema
from moorage_chassis.leader import Duty
from moorage_chassis.office import Office
from moorage_chassis.policies.vetting import Policies
from moorage_chassis.reconcile import Pass, reconcile
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.rpc.peers import Identity
from moorage_chassis.telemetry import Census, Telemetry
from moorage_chassis.tracing import Tracing
from moorage_chassis.vault import Vault
from moorage_chassis.wakeups import Alarm
from moorage_chassis.world import World

KEPT_SIBLINGS = 128


@dataclass(frozen=True)
class Wiring:
    """Where one replica of one service finds everything."""

    name: str
    replica: str
    """Tells this replica from the others, and stays the same when it restarts. Its last word is its address."""
    listen: str
    peers: Mapping[str, str]
    database: str | Path
    blobs: Path | str
    """A folder, or an `s3://` URL."""
    service_key: str = field(repr=False)
    encryption_key: str = field(repr=False)
    trace_collector: str = ""
    s3_endpoint: str = ""
    scratch: Path = Path()
    """For this replica's own files, which may be lost."""
    identity: Identity | None = None
    max_calls: int = 256
    shutdown_delay: float = 0

    @property
    def address(self) -> str:
        """Where its siblings reach it."""
        return self.replica.rpartition(" ")[2]


class Chassis:
    """A service's parts. The database and the blob store are opened when they are first used."""

    def __init__(self, wiring: Wiring, world: World, policies: Policies | None = None) -> None:
        self.wiring = wiring
        self.world = world
        self.policies = policies or Policies()
        self.telemetry = Telemetry(Tracing(wiring.name, wiring.trace_collector))
        self.vault = Vault(wiring.encryption_key)
        self.leaving = asyncio.Event()
        self._siblings: dict[str, grpc.aio.Channel] = {}
        self._channels: dict[str, grpc.aio.Channel] = {}

    @cached_property
    def db(self) -> Database:
        return Database(
            open_dialect(self.wiring.database, self.wiring.name, self.world), self.world, self.vault.key_ids
        )

    @cached_property
    def blobs(self) -> BlobStore:
        return BlobStore(open_shelf(self.wiring.blobs, self.wiring.s3_endpoint), self.wiring.name, self.world)

    @cached_property
    def office(self) -> Office:
        return Office(self.db, self.world, self.wiring.replica)

    def sibling(self, address: str) -> grpc.aio.Channel:
        """To one replica. A channel that is dropped closes once its calls have ended."""
        self._siblings[address] = self._siblings.pop(address) if address in self._siblings else self.world.dial(address)
        if len(self._siblings) > KEPT_SIBLINGS:
            del self._siblings[next(iter(self._siblings))]
        return self._siblings[address]

    def peer(self, name: str) -> grpc.aio.Channel:
        if name not in self._channels:
            self._channels[name] = self.world.dial(self.wiring.peers[name])
        return with_token(self._channels[name], self.wiring.service_key, wait_for_ready=True)

    async def reconcile(self, name: str, run_pass: Pass, alarm: Alarm) -> None:
        await reconcile(name, run_pass, alarm, self.world, self.telemetry)

    async def close(self) -> None:
        for channel in (*self._channels.values(), *self._siblings.values()):
            await channel.close()
        for part in ("db", "blobs"):
            if part in vars(self):
                getattr(self, part).close()
        await asyncio.to_thread(self.telemetry.tracing.close)


@dataclass(frozen=True)
class Service:
    endpoints: Sequence[Endpoint]
    schema: Schema | None = None
    prepare: Callable[[], Awaitable[None]] | None = None
    """Runs after the migrations and before the first call."""
    background: Sequence[Callable[[], Coroutine[Any, Any, None]]] = ()
    """Runs on every replica."""
    duties: Sequence[Duty] = ()
    """Runs on the leader."""
    census: Census | None = None
