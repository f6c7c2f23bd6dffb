from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.volumes.v1 import internal_pb2 as pb
from moorage.api.volumes.v1 import volumes_pb2
from moorage_chassis.db.watch import watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_volumes import store, uses
from moorage_volumes.tables import VOLUMES, Volume


class InternalApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db

    async def watch_volumes(
        self, request: pb.WatchVolumesRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchVolumesResponse]:
        def read(session: Session, after: int | None) -> list[volumes_pb2.Volume]:
            query = store.ALL.where(Volume.revision > after if after else Volume.status.in_(VOLUMES.moves))
            return [store.message_of(volume) for volume in session.scalars(query).unique()]

        async for items, position in watch(self._db, store.TOPIC, request.cursor, read):
            yield pb.WatchVolumesResponse(items=items, position=position)

    async def find_volumes(self, request: pb.FindVolumesRequest, caller: Caller) -> volumes_pb2.ListVolumesResponse:
        def read(session: Session) -> volumes_pb2.ListVolumesResponse:
            rows = session.scalars(store.volumes_of(request.project).where(Volume.current_name.in_(request.names)))
            return volumes_pb2.ListVolumesResponse(volumes=map(store.message_of, rows.unique()))

        return await self._db.read(read)

    async def change_uses(self, request: pb.ChangeUsesRequest, caller: Caller) -> Empty:
        await self._db.write(lambda tx: uses.change(tx, request))
        return Empty()
