from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.volumes.v1 import agent_pb2 as pb
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.wire.backends import OWN_HOSTS
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.watch import WIDE_NET, watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_volumes import life, store
from moorage_volumes.tables import Volume

MAX_PROBLEM = 300


class AgentApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db

    async def watch_deletions(
        self, request: pb.WatchDeletionsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchDeletionsResponse]:
        def read(session: Session, after: int | None) -> list[str]:
            doomed = Volume.status == VolumeStatus.terminating, Volume.backend.in_(OWN_HOSTS)
            own = Volume.instance_id == caller.id, Volume.revision > (after or 0)
            return list(session.scalars(select(Volume.id).where(*doomed, *own)))

        async for items, position in watch(self._db, store.deletions_on(caller.id), request.cursor, read, net=WIDE_NET):
            yield pb.WatchDeletionsResponse(items=items, position=position)

    async def report_deletion(self, request: pb.ReportDeletionRequest, caller: Caller) -> Empty:
        def write(tx: Transaction) -> None:
            volume, problem = tx.session.get(Volume, request.volume_id), request.problem.replace("\0", "")[:MAX_PROBLEM]
            if volume and volume.is_folder and volume.instance_id == caller.id:
                life.finish(
                    tx, volume, f"Forgotten. Files are left on `{volume.instance}`: {problem}" if problem else "Deleted"
                )

        await self._db.write(write)
        return Empty()
