"""This replica's copy of every instance."""

import asyncio
from collections.abc import Iterable

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.internal_pb2 import WatchInstancesRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.errors import Unavailable
from moorage.wire.watch import follow
from moorage_chassis.service import Chassis
from moorage_jobs import topics
from moorage_jobs.estate import Estate

FIRST_SYNC_TIMEOUT = 5.0


class Hosts:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._synced = asyncio.Event()
        self.estate = Estate()

    @property
    def is_synced(self) -> bool:
        return self._synced.is_set()

    async def follow(self) -> None:
        stub = InstancesInternalServiceStub(self._chassis.peer("instances"))
        backoff = self._chassis.world.backoff()
        async for batch in follow(lambda at: stub.WatchInstances(WatchInstancesRequest(cursor=at)), backoff):
            if batch.snapshot:
                self.estate = Estate.of(batch.items)
            if batch.snapshot or self.merge(batch.items):
                self._chassis.db.wakeups.fire([topics.SCHEDULE])
            self._synced.set()

    def merge(self, instances: Iterable[Instance]) -> bool:
        """Keeps the later of two versions, since the reply to a plan can overtake the watch."""
        known = self.estate.known
        if news := [new for new in instances if new.id not in known or new.revision > known[new.id].revision]:
            self.estate = self.estate.after(news)
        return bool(news)

    async def current(self) -> Estate:
        if not self.is_synced:
            try:
                async with asyncio.timeout(FIRST_SYNC_TIMEOUT):
                    await self._synced.wait()
            except TimeoutError:
                raise Unavailable("The server knows no hosts until its instances service is up.") from None
        return self.estate
