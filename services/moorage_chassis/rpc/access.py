"""Who is calling and whether they may, judged locally against a watched copy of the accounts."""

import asyncio
import hmac
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from moorage.api.accounts.v1.internal_pb2 import AccessRecord, LocateAccessRequest, VerificationKey, WatchAccessRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.accounts.v1.users_pb2 import User
from moorage.api.common.v1.access_pb2 import Permission
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import InvalidArgument, NotFound, PermissionDenied, Unauthenticated, Unavailable, Violation
from moorage.wire.watch import Batch, follow
from moorage_chassis.envoy.credentials import envoy_of
from moorage_chassis.rpc import tokens
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.world import World

FIRST_SYNC_TIMEOUT = 5.0
CATCH_UP_TIMEOUT = 2.0

ROLE_FOR = {
    Permission.PERMISSION_PROJECT_MEMBER: Role.user,
    Permission.PERMISSION_PROJECT_MANAGER: Role.manager,
    Permission.PERMISSION_PROJECT_ADMIN: Role.admin,
}
_KIND_FOR = {
    **dict.fromkeys((Permission.PERMISSION_USER, Permission.PERMISSION_GLOBAL_ADMIN, *ROLE_FOR), Kind.USER),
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
    """A global one."""
    role: Role.Enum.ValueType = Role.unspecified
    """In the request's project. The handler of a stream of requests is not told."""
    token_id: str = ""
    expires: datetime | None = None
    has_old_key: bool = False

    @property
    def is_project_admin(self) -> bool:
        return self.admin or self.role == Role.admin

    def check_admin(self, deed: str) -> None:
        if not self.admin:
            raise PermissionDenied(f"Only a global admin may {deed}.")


@dataclass(frozen=True)
class Claim:
    """What a call asks to be let in with."""

    authorization: str
    permission: Permission.ValueType
    project: str | None = None
    """None until the request has been read."""


class Access:
    def __init__(self, service_key: str, world: World, accounts: grpc.aio.Channel) -> None:
        self._service_key = service_key.encode()
        self._world = world
        self._accounts = AccountsInternalServiceStub(accounts)
        self._keys: dict[str, VerificationKey] = {}
        self._users: dict[str, User] = {}
        self._rosters: dict[str, Mapping[str, Role.Enum.ValueType]] = {}
        self._revoked: set[str] = set()
        self._verify = lru_cache(maxsize=10_000)(lambda token: tokens.verify(token, self._public_key))
        self._cursor = ""
        self._moved = asyncio.Condition()
        self._catching_up = asyncio.Lock()
        self._catch_ups = 0
        self.synced = asyncio.Event()

    async def follow(self, on_change: Callable[[], None]) -> None:
        watch = self._accounts.WatchAccess
        async for batch in follow(lambda at: watch(WatchAccessRequest(cursor=at)), self._world.backoff()):
            self._apply(batch)
            on_change()
            async with self._moved:
                self._moved.notify_all()

    async def admit(self, claim: Claim) -> Caller:
        """A refusal is checked against the accounts, since the grant may have been made a moment ago."""
        try:
            return self.judge(claim)
        except Unavailable:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_SYNC_TIMEOUT):
                    await self.synced.wait()
        except (Unauthenticated, PermissionDenied, NotFound) as refusal:
            if refusal.reason in ("TOKEN_MISSING", "TOKEN_REVOKED", "TOKEN_EXPIRED"):
                raise
            await self._catch_up()
        return self.judge(claim)

    def judge(self, claim: Claim) -> Caller:
        scheme, _, token = claim.authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated(
                "This call needs the header `authorization: Bearer TOKEN`. `moorage token` prints yours.",
                reason="TOKEN_MISSING",
            )
        caller = self._identify(token.strip())
        if _KIND_FOR.get(claim.permission) != caller.kind:
            raise PermissionDenied(f"This call is not open to {caller.kind} tokens.")
        if claim.permission == Permission.PERMISSION_GLOBAL_ADMIN:
            caller.check_admin("do that")
        if claim.project is None:
            return caller
        return replace(caller, role=self._role_of(caller, claim.project, ROLE_FOR[claim.permission]))

    def _apply(self, batch: Batch[AccessRecord]) -> None:
        if batch.snapshot:
            for known in (self._keys, self._users, self._rosters, self._revoked):
                known.clear()
            self._verify.cache_clear()
        for record in batch.items:
            match record.WhichOneof("record"):
                case "key":
                    self._keys[record.key.id] = record.key
                case "user":
                    self._users[record.user.id] = record.user
                case "roster":
                    self._rosters[record.roster.project] = dict(record.roster.roles)
                case "revoked_token_id":
                    self._revoked.add(record.revoked_token_id)
        self._cursor = batch.cursor
        self.synced.set()

    async def _catch_up(self) -> None:
        """Callers share a question that is asked after they came, so a flood of bad tokens asks one at a time."""
        asked_before = self._catch_ups
        with suppress(TimeoutError, grpc.RpcError):
            async with asyncio.timeout(CATCH_UP_TIMEOUT), self._catching_up:
                if self._catch_ups == asked_before:
                    self._catch_ups += 1
                    goal = (await self._accounts.LocateAccess(LocateAccessRequest(), wait_for_ready=False)).cursor
                    async with self._moved:
                        await self._moved.wait_for(lambda: _has_reached(self._cursor, goal))

    def _role_of(self, caller: Caller, project: str, least: Role.Enum.ValueType) -> Role.Enum.ValueType:
        if not project:
            raise InvalidArgument.of(Violation("project", "is required. The first project is `main`"))
        if caller.admin and project not in self._rosters:
            raise NotFound(f"There is no project `{project[:60]}`.", reason="PROJECT_NOT_FOUND")
        role = Role.admin if caller.admin else self._rosters.get(project, {}).get(caller.id)
        if not role:
            advice = "`moorage project list` shows yours, and `--project` or `moorage project set-default` chooses one"
            raise PermissionDenied(
                f"You are not a member of a project `{project[:60]}`, or it is archived. {advice}.", reason="NOT_MEMBER"
            )
        if role < least:
            who = "admins" if least == Role.admin else "managers and admins"
            raise PermissionDenied(f"Only the {who} of `{project}` may do that, and you are a {Role.Enum.Name(role)}.")
        return role

    def _identify(self, token: str) -> Caller:
        if hmac.compare_digest(token.encode(errors="replace"), self._service_key):
            return Caller(Kind.SERVICE)
        if envoy_id := envoy_of(token, self._service_key):
            return Caller(Kind.ENVOY, envoy_id)
        if not self.synced.is_set():
            raise Unavailable("The server cannot check tokens until its accounts service is up.")
        claims = self._verify(token)
        key = self._keys[claims.key_id]
        if claims.token_id in self._revoked:
            raise Unauthenticated("That token has been revoked.", reason="TOKEN_REVOKED")
        if claims.expires and claims.expires <= self._world.now():
            raise Unauthenticated("That token has expired.", reason="TOKEN_EXPIRED")
        if not (key.for_agents if claims.kind == Kind.AGENT else key.for_users):
            raise Unauthenticated("That token has expired with the key that signed it.", reason="TOKEN_EXPIRED")
        if claims.kind == Kind.AGENT:
            return Caller(Kind.AGENT, claims.subject, has_old_key=not key.current)
        if not (user := self._users.get(claims.subject)) or not user.name:
            raise Unauthenticated("That token's user does not exist.", reason="TOKEN_INVALID")
        if user.suspended:
            raise Unauthenticated("That token's user is suspended.", reason="USER_SUSPENDED")
        return Caller(Kind.USER, user.id, user.name, user.admin, token_id=claims.token_id, expires=claims.expires)

    def _public_key(self, key_id: str) -> Ed25519PublicKey:
        return Ed25519PublicKey.from_public_bytes(self._keys[key_id].public_key)


def _has_reached(cursor: str, goal: str) -> bool:
    (generation, revision), (wanted_generation, wanted) = cursor.split(":"), goal.split(":")
    return generation == wanted_generation and int(revision) >= int(wanted)
