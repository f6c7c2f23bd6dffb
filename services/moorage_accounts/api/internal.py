from collections.abc import AsyncIterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import internal_pb2 as pb
from moorage.api.common.v1.watch_pb2 import WatchPosition
from moorage_accounts import tokens, topics, users
from moorage_accounts.records import access_records, latest_cursor
from moorage_accounts.tables import Secret
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.watch import watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.service import Chassis


class InternalApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db
        self._vault = chassis.vault

    async def watch_access(
        self, request: pb.WatchAccessRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchAccessResponse]:
        async for items, position in watch(self._db, topics.ACCESS, request.cursor, access_records):
            yield pb.WatchAccessResponse(items=items, position=position)

    async def locate_access(self, request: pb.LocateAccessRequest, caller: Caller) -> WatchPosition:
        return WatchPosition(cursor=await self._db.read(latest_cursor))

    async def resolve_secrets(self, request: pb.ResolveSecretsRequest, caller: Caller) -> pb.ResolveSecretsResponse:
        def read(session: Session) -> pb.ResolveSecretsResponse:
            rows = session.scalars(
                select(Secret).where(Secret.project == request.project, Secret.name.in_(request.names))
            )
            values = {row.name: self._vault.unseal(row.sealed_value).decode() for row in rows}
            return pb.ResolveSecretsResponse(values=values)

        return await self._db.read(read)

    async def issue_admin_token(self, request: pb.IssueAdminTokenRequest, caller: Caller) -> pb.IssuedToken:
        return await self._db.write(lambda tx: self._issue(tx, Kind.USER, users.find(tx.session, users.FIRST_ADMIN).id))

    async def issue_agent_token(self, request: pb.IssueAgentTokenRequest, caller: Caller) -> pb.IssuedToken:
        return await self._db.write(lambda tx: self._issue(tx, Kind.AGENT, request.instance_id))

    def _issue(self, tx: Transaction, kind: Kind, subject: str) -> pb.IssuedToken:
        return pb.IssuedToken(value=tokens.value_of(tx, self._vault, tokens.standing(tx, kind, subject)))
