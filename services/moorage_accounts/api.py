"""The accounts service's gRPC handlers."""

from collections.abc import AsyncIterator
from datetime import timedelta

from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import accounts_pb2 as pb
from moorage.api.accounts.v1 import internal_pb2 as internal
from moorage.errors import InvalidArgument, Violation
from moorage_accounts import store
from moorage_accounts.tables import Project, Token
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once
from moorage_chassis.db.watch import watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.service import Chassis

MAX_TOKEN_NAME = 100
MAX_TTL = timedelta(days=3653)


class AccountApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db
        self._vault = chassis.vault

    async def get_current_user(self, request: pb.GetCurrentUserRequest, caller: Caller) -> pb.User:
        return pb.User(id=caller.id, name=caller.name, admin=caller.admin)

    async def list_projects(self, request: pb.ListProjectsRequest, caller: Caller) -> pb.ListProjectsResponse:
        def read(session: Session) -> pb.ListProjectsResponse:
            rows, token = read_page(session, store.projects_of(caller), Project.name, request)
            return pb.ListProjectsResponse(projects=map(store.project_message, rows), next_page_token=token)

        return await self._db.read(read)

    async def create_token(self, request: pb.CreateTokenRequest, caller: Caller) -> pb.CreateTokenResponse:
        if not 0 < len(request.name) <= MAX_TOKEN_NAME:
            raise InvalidArgument.of(Violation("name", f"must be 1 to {MAX_TOKEN_NAME} characters"))
        ttl = request.ttl.ToTimedelta() if request.HasField("ttl") else None
        if ttl is not None and not timedelta() < ttl <= MAX_TTL:
            raise InvalidArgument.of(Violation("ttl", "must be above zero and at most ten years"))

        def write(tx: Transaction) -> pb.CreateTokenResponse:
            def create() -> str:
                return store.add_token(tx, Kind.USER, caller.id, request.name, ttl=ttl).id

            token = tx.session.get_one(Token, once(tx, self._vault, caller.id, request, create))
            value = store.token_value(tx.session, self._vault, token)
            return pb.CreateTokenResponse(token=store.token_message(token), value=value)

        return await self._db.write(write, actor=caller.name)

    async def list_tokens(self, request: pb.ListTokensRequest, caller: Caller) -> pb.ListTokensResponse:
        def read(session: Session) -> pb.ListTokensResponse:
            rows, token = read_page(session, store.live_tokens(caller.id), Token.id, request)
            return pb.ListTokensResponse(tokens=map(store.token_message, rows), next_page_token=token)

        return await self._db.read(read)

    async def revoke_token(self, request: pb.RevokeTokenRequest, caller: Caller) -> pb.Token:
        def write(tx: Transaction) -> pb.Token:
            token_id = once(
                tx, self._vault, caller.id, request, lambda: store.revoke_token(tx, caller.id, request.id).id
            )
            return store.token_message(tx.session.get_one(Token, token_id))

        return await self._db.write(write, actor=caller.name)


class InternalApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db
        self._vault = chassis.vault

    async def watch_access(
        self, request: internal.WatchAccessRequest, caller: Caller
    ) -> AsyncIterator[internal.WatchAccessResponse]:
        async for items, position in watch(self._db, store.ACCESS_TOPIC, request.cursor, store.access_records):
            yield internal.WatchAccessResponse(items=items, position=position)

    async def issue_admin_token(self, request: internal.IssueAdminTokenRequest, caller: Caller) -> internal.IssuedToken:
        return await self._db.write(lambda tx: self._issue(tx, Kind.USER, store.first_admin_id(tx.session)))

    async def issue_agent_token(self, request: internal.IssueAgentTokenRequest, caller: Caller) -> internal.IssuedToken:
        return await self._db.write(lambda tx: self._issue(tx, Kind.AGENT, request.instance_id))

    def _issue(self, tx: Transaction, kind: Kind, subject: str) -> internal.IssuedToken:
        token = store.standing_token(tx, kind, subject)
        return internal.IssuedToken(value=store.token_value(tx.session, self._vault, token))
