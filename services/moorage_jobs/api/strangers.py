from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.jobs.v1 import strangers_pb2 as pb
from moorage.errors import NotFound
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs.restoring import strangers
from moorage_jobs.tables import Stranger


class StrangerApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db
        self._vault = chassis.vault

    async def list_strangers(self, request: pb.ListStrangersRequest, caller: Caller) -> pb.ListStrangersResponse:
        def read(session: Session) -> pb.ListStrangersResponse:
            rows, token = read_page(session, strangers.WAITING, Stranger.id, request)
            return pb.ListStrangersResponse(strangers=map(strangers.message_of, rows), next_page_token=token)

        return await self._db.read(read)

    async def let_stranger_go(self, request: pb.LetStrangerGoRequest, caller: Caller) -> Empty:
        def let_go(tx: Transaction) -> str:
            if (row := tx.session.get(Stranger, request.id)) is None:
                raise NotFound("There is no stranger of that id. `moorage strangers` lists them.")
            strangers.let_go(tx, row)
            return row.id

        await self._db.write(
            lambda tx: once(tx, self._vault, caller.id, request, lambda: let_go(tx)), actor=caller.name
        )
        return Empty()
