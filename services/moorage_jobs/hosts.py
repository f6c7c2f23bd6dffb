"""This replica's copy of every instance."""

import asyncio
from collections.abc import Iterable, Mapping

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.internal_pb2 import WatchInstancesRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.errors import Unavailable
from moorage.wire.watch import follow
from moorage_chassis.service import Chassis
from moorage_jobs import topics

FIRST_SYNC_TIMEOUT = 5.0


class Hosts:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._synced = asyncio.Event()
        self.known: Mapping[str, Instance] | None = None
        """Replaced on each change and never altered, so that a transaction's thread can read it."""
        self.members: list[Instance] = []
        """The same without those that have left their fleets, unless an order still counts on them."""

    async def follow(self) -> None:
        stub = InstancesInternalServiceStub(self._chassis.peer("instances"))
        backoff = self._chassis.world.backoff()
        async for batch in follow(lambda at: stub.WatchInstances(WatchInstancesRequest(cursor=at)), backoff):
            if batch.snapshot:
                self.known = None
            if self.merge(batch.items):
                self._chassis.db.wakeups.fire([topics.SCHEDULE])
            self._synced.set()

    def merge(self, instances: Iterable[Instance]) -> bool:
        """Keeps the later of two versions, since the reply to a plan can overtake the watch."""
        known = self.known or {}
        news = {new.id: new for new in instances if new.id not in known or new.revision > known[new.id].revision}
        if changed := bool(news) or self.known is None:
            self.known = {**known, **news}
            self.members = [
                host for host in self.known.values() if host.status != InstanceStatus.terminated or host.order_id
            ]
        return changed

    async def current(self) -> Mapping[str, Instance]:
        if self.known is None:
            try:
                await asyncio.wait_for(self._synced.wait(), FIRST_SYNC_TIMEOUT)
            except TimeoutError:
                raise Unavailable("The server knows no hosts until its instances service is up.") from None
        assert self.known is not None
        return self.known
