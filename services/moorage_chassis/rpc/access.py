"""Who is calling and whether they may, judged locally against a watched copy of the accounts."""

import asyncio
import hmac
from dataclasses import dataclass
from functools import lru_cache

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from moorage.api.accounts.v1.accounts_pb2 import User
from moorage.api.accounts.v1.internal_pb2 import AccessRecord, WatchAccessRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.common.v1.access_pb2 import Permission
from moorage.errors import InvalidArgument, NotFound, PermissionDenied, Unauthenticated, Unavailable, Violation
from moorage.wire.watch import Batch, follow
from moorage_chassis.envoy.credentials import envoy_of
from moorage_chassis.rpc import tokens
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.world import World

FIRST_SYNC_TIMEOUT = 5.0

_KIND_FOR = {
    Permission.PERMISSION_USER: Kind.USER,
    Permission.PERMISSION_PROJECT_MEMBER: Kind.USER,
    Permission.PERMISSION_AGENT: Kind.AGENT,
    Permission.PERMISSION_SERVICE: Kind.SERVICE,
    Permission.PERMISSION_ENVOY: Kind.ENVOY,
}


@dataclass(frozen=True)
class Caller:
    kind: Kind
    id: str = ""
    """A user's id, the id of an agent's instance, or that of an Envoy's credential."""
    name: str = ""
    admin: bool = False

    def check_admin(self, deed: str) -> None:
        if not self.admin:
            raise PermissionDenied(f"Only a global admin may {deed}.")


class Access:
    def __init__(self, service_key: str, world: World) -> None:
        self._service_key = service_key.encode()
        self._world = world
        self._keys: dict[str, Ed25519PublicKey] = {}
        self._users: dict[str, User] = {}
        self._members: dict[str, frozenset[str]] = {}
        self._revoked: set[str] = set()
        self._verify = lru_cache(maxsize=10_000)(lambda token: tokens.verify(token, self._keys))
        self.synced = asyncio.Event()

    async def follow(self, accounts: grpc.aio.Channel) -> None:
        stub = AccountsInternalServiceStub(accounts)
        async for batch in follow(lambda at: stub.WatchAccess(WatchAccessRequest(cursor=at)), self._world.backoff()):
            self.apply(batch)

    def apply(self, batch: Batch[AccessRecord]) -> None:
        if batch.snapshot:
            for known in (self._keys, self._users, self._members, self._revoked):
                known.clear()
            self._verify.cache_clear()
        for record in batch.items:
            match record.WhichOneof("record"):
                case "key":
                    self._keys[record.key.id] = Ed25519PublicKey.from_public_bytes(record.key.public_key)
                case "user":
                    self._users[record.user.id] = record.user
                case "project":
                    self._members[record.project.name] = frozenset(record.project.member_ids)
                case "revoked_token_id":
                    self._revoked.add(record.revoked_token_id)
        self.synced.set()

    async def admit(self, authorization: str, permission: Permission.ValueType) -> Caller:
        """Checks all that can be checked before the request is read."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated(
                "This call needs the header `authorization: Bearer TOKEN`. `moorage token` prints yours.",
                reason="TOKEN_MISSING",
            )
        caller = await self._identify(token.strip())
        if _KIND_FOR.get(permission) != caller.kind:
            raise PermissionDenied(f"This call is not open to {caller.kind} tokens.")
        return caller

    def check_member(self, caller: Caller, project: str) -> None:
        if not project:
            raise InvalidArgument.of(Violation("project", "is required. The first project is `main`"))
        members = self._members.get(project)
        if members is None and caller.admin:
            raise NotFound(f"There is no project `{project}`.", reason="PROJECT_NOT_FOUND")
        if not caller.admin and caller.id not in (members or ()):
            raise PermissionDenied(f"You are not a member of a project `{project}`.")

    async def _identify(self, token: str) -> Caller:
        if hmac.compare_digest(token.encode(errors="replace"), self._service_key):
            return Caller(Kind.SERVICE)
        if envoy_id := envoy_of(token, self._service_key):
            return Caller(Kind.ENVOY, envoy_id)
        if not self.synced.is_set():
            try:
                await asyncio.wait_for(self.synced.wait(), FIRST_SYNC_TIMEOUT)
            except TimeoutError:
                raise Unavailable("The server cannot check tokens until its accounts service is up.") from None
        claims = self._verify(token)
        if claims.token_id in self._revoked:
            raise Unauthenticated("That token has been revoked.", reason="TOKEN_REVOKED")
        if claims.expires and claims.expires <= self._world.now():
            raise Unauthenticated("That token has expired.", reason="TOKEN_EXPIRED")
        if claims.kind == Kind.AGENT:
            return Caller(Kind.AGENT, claims.subject)
        if (user := self._users.get(claims.subject)) is None:
            raise Unauthenticated("That token's user does not exist.", reason="TOKEN_INVALID")
        return Caller(Kind.USER, user.id, user.name, user.admin)
