"""This replica's copies of what other services know: orders, volumes and backends."""

import asyncio

from moorage.api.instances.v1.internal_pb2 import WatchOrdersRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.instances.v1.renting_pb2 import Order
from moorage.api.offers.v1.backends_pb2 import Backend
from moorage.api.offers.v1.internal_pb2 import WatchBackendsRequest
from moorage.api.offers.v1.internal_pb2_grpc import OffersInternalServiceStub
from moorage.api.volumes.v1.internal_pb2 import WatchVolumesRequest
from moorage.api.volumes.v1.internal_pb2_grpc import VolumesInternalServiceStub
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import Volume
from moorage_chassis.replica import Replica
from moorage_chassis.service import Chassis
from moorage_jobs.topics import MOUNTS, SCHEDULE


class Surroundings:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self.orders = Replica[Order](chassis, lambda order: order.id, lambda order: not order.released, SCHEDULE)
        self.volumes = Replica[Volume](
            chassis, lambda volume: volume.id, lambda volume: volume.status != VolumeStatus.terminated, SCHEDULE, MOUNTS
        )
        self._backends = Replica[Backend](
            chassis, lambda each: f"{each.project}/{each.spec.type}", lambda each: each.rents, SCHEDULE
        )

    @property
    def renting_projects(self) -> set[str]:
        return {backend.project for backend in self._backends.items.values()}

    @property
    def knows_who_rents(self) -> bool:
        return self.orders.is_synced and self._backends.is_synced

    async def follow(self) -> None:
        instances = InstancesInternalServiceStub(self._chassis.peer("instances"))
        volumes = VolumesInternalServiceStub(self._chassis.peer("volumes"))
        offers = OffersInternalServiceStub(self._chassis.peer("offers"))
        await asyncio.gather(
            self.orders.follow(lambda at: instances.WatchOrders(WatchOrdersRequest(cursor=at))),
            self.volumes.follow(lambda at: volumes.WatchVolumes(WatchVolumesRequest(cursor=at))),
            self._backends.follow(lambda at: offers.WatchBackends(WatchBackendsRequest(cursor=at))),
        )
