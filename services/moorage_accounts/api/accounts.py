from datetime import timedelta
from importlib.metadata import version

from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import accounts_pb2 as pb
from moorage.api.accounts.v1 import users_pb2
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import InvalidArgument, NotFound, PermissionDenied, Violation
from moorage.wire.times import timestamp
from moorage_accounts import keys, projects, tickets, tokens, users
from moorage_accounts.api.changes import change
from moorage_accounts.tables import Project, SigningKey, Ticket, Token, User
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.service import Chassis

MAX_TOKEN_NAME = 100
MAX_TTL = timedelta(days=3653)
RETIRE_AFTER, LATEST_RETIREMENT = timedelta(days=7), timedelta(days=366)


class AccountApi:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._vault = chassis.vault
        self._version = version("moorage")  # now, since an upgrade may replace the files under a running server

    async def get_server(self, request: pb.GetServerRequest, caller: Caller) -> pb.Server:
        return pb.Server(version=self._version)

    async def get_current_user(self, request: pb.GetCurrentUserRequest, caller: Caller) -> users_pb2.User:
        return await self._chassis.db.read(lambda session: users.message_of(session.get_one(User, caller.id)))

    async def create_token(self, request: pb.CreateTokenRequest, caller: Caller) -> pb.CreateTokenResponse:
        if not 0 < len(request.name) <= MAX_TOKEN_NAME:
            raise InvalidArgument.of(Violation("name", f"must be 1 to {MAX_TOKEN_NAME} characters"))
        ttl = request.ttl.ToTimedelta() if request.HasField("ttl") else None
        if ttl is not None and not timedelta() < ttl <= MAX_TTL:
            raise InvalidArgument.of(Violation("ttl", "must be above zero and at most ten years"))

        def create(tx: Transaction) -> str:
            if tx.session.get_one(User, caller.id).project:
                raise PermissionDenied("A service account makes no tokens. Its project's admins do.")
            return tokens.add(
                tx, _owner(tx.session, request.user, caller), request.name, tx.now + ttl if ttl else None
            ).id

        def answer(tx: Transaction, token_id: str) -> pb.CreateTokenResponse:
            # A repeat is signed anew, so it needs the right still, and a key that has not been replaced.
            if _find(tx.session, token_id, caller)[1].key.users_until:
                raise NotFound("The token that this request id made was signed with an earlier key.")
            return self._issued(tx, token_id)

        return await change(self._chassis, request, caller, create, answer)

    async def list_tokens(self, request: pb.ListTokensRequest, caller: Caller) -> pb.ListTokensResponse:
        def read(session: Session) -> pb.ListTokensResponse:
            owner = _owner(session, request.user, caller)
            rows, token = read_page(session, tokens.live(owner.id, self._chassis.world.now()), Token.id, request)
            messages = (tokens.message_of(row, owner, caller) for row in rows)
            return pb.ListTokensResponse(tokens=messages, next_page_token=token)

        return await self._chassis.db.read(read)

    async def revoke_token(self, request: pb.RevokeTokenRequest, caller: Caller) -> pb.Token:
        def answer(tx: Transaction, token_id: str) -> pb.Token:
            owner, token = _find(tx.session, token_id, caller)
            return tokens.message_of(token, owner, caller)

        return await change(self._chassis, request, caller, lambda tx: _revoke(tx, request.id, caller), answer)

    async def sign_out(self, request: pb.SignOutRequest, caller: Caller) -> Empty:
        return await change(
            self._chassis, request, caller, lambda tx: _revoke(tx, caller.token_id, caller), lambda *_: Empty()
        )

    async def create_ticket(self, request: pb.CreateTicketRequest, caller: Caller) -> pb.Ticket:
        def answer(tx: Transaction, ticket_id: str) -> pb.Ticket:
            if (ticket := tx.session.get(Ticket, ticket_id)) is None:
                raise tickets.spent()
            return pb.Ticket(code=tickets.code_of(ticket_id, self._vault), expire_time=timestamp(ticket.expires_at))

        return await change(self._chassis, request, caller, lambda tx: tickets.add(tx, caller.token_id).id, answer)

    async def redeem_ticket(self, request: pb.RedeemTicketRequest, caller: None) -> pb.CreateTokenResponse:
        def answer(tx: Transaction, token_id: str) -> pb.CreateTokenResponse:
            session = tx.session.get(Token, token_id)
            if session is None or session.created_at + tickets.LIFE < tx.now:
                raise tickets.spent()
            return self._issued(tx, token_id)

        holder = Caller(Kind.USER, tickets.id_in(request.code, self._vault))
        return await change(self._chassis, request, holder, lambda tx: tickets.redeem(tx, holder.id).id, answer)

    async def rotate_signing_key(
        self, request: pb.RotateSigningKeyRequest, caller: Caller
    ) -> pb.RotateSigningKeyResponse:
        grace = request.retire_after.ToTimedelta() if request.HasField("retire_after") else RETIRE_AFTER
        if grace > LATEST_RETIREMENT:
            raise InvalidArgument.of(Violation("retire_after", "must be at most a year"))

        def answer(tx: Transaction, key_id: str) -> pb.RotateSigningKeyResponse:
            return pb.RotateSigningKeyResponse(
                retire_time=timestamp(tx.session.get_one(SigningKey, key_id).users_until),
                token=self._issued(tx, caller.token_id).value,
            )

        return await change(self._chassis, request, caller, lambda tx: keys.rotate(tx, self._vault, grace).id, answer)

    def _issued(self, tx: Transaction, token_id: str) -> pb.CreateTokenResponse:
        token = tx.session.get_one(Token, token_id)
        value, owner = tokens.value_of(tx, self._vault, token), tx.session.get_one(User, token.subject)
        return pb.CreateTokenResponse(token=tokens.message_of(token, owner, None), value=value)


def _owner(session: Session, name: str, caller: Caller) -> User:
    if name and caller.admin:
        return users.find(session, name)
    user = users.look_up(session, name) if name else session.get_one(User, caller.id)
    if user is None or not _keeps_tokens_of(session, caller, user):
        raise PermissionDenied(f"`{name[:100]}` is neither you nor a service account of a project whose admin you are.")
    return user


def _keeps_tokens_of(session: Session, caller: Caller, user: User) -> bool:
    if caller.admin or user.id == caller.id:
        return True
    project = session.get(Project, user.project)
    return bool(project and not project.archived and projects.role_of(project, caller.id) == Role.admin)


def _find(session: Session, token_id: str, caller: Caller) -> tuple[User, Token]:
    token = session.get(Token, token_id)
    owner = session.get(User, token.subject) if token else None
    if not (token and owner and _keeps_tokens_of(session, caller, owner)):
        raise NotFound(f"You have no token with the id `{token_id[:100]}`.")
    return owner, token


def _revoke(tx: Transaction, token_id: str, caller: Caller) -> str:
    tokens.revoke(tx, *_find(tx.session, token_id, caller))
    return token_id
