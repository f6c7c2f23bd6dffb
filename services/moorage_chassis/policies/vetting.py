"""Passes a spec through the admin policies."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from moorage.api.common.v1.changes_pb2 import Change
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.policies import FleetSpec, GatewaySpec, Origin, RunSpec, VolumeSpec
from moorage.wire.differences import changes, map_secrets
from moorage.wire.messages import copy_of
from moorage_chassis.policies.pool import Pool, Silence
from moorage_chassis.policies.worker import Answer, Question
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.requests import check_request

log = logging.getLogger(__name__)

MAX_REFUSAL = 500
KINDS = {"service", "dev_environment", "sweep", "renting"}
REFUSED = "POLICY_REFUSED"

SpecT = TypeVar("SpecT", RunSpec, FleetSpec, VolumeSpec, GatewaySpec)


@dataclass(frozen=True)
class Vetted(Generic[SpecT]):
    submitted: SpecT
    effective: SpecT
    changes: list[Change] = field(default_factory=list)


class Policies:
    """Those that are switched on, in their order. Each has `seconds` for a spec."""

    def __init__(self, names: Sequence[str] = (), seconds: float = 0) -> None:
        self.names = names
        self._seconds = seconds
        self._pool = Pool(names)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        try:
            if self.names:
                await self._pool.open()
            yield self
        finally:
            await self._pool.close()

    async def vet(self, spec: SpecT, caller: Caller, project: str, check: Callable[[SpecT], None]) -> Vetted[SpecT]:
        """`check` raises InvalidArgument for a spec that is not valid. It sees the user's, and each changed one."""
        check(spec)
        effective, made, origin = copy_of(spec), [], Origin(caller.name, project, caller.admin)
        for name in self.names:
            if (changed := await self._apply(name, effective, origin)) != effective:
                try:
                    _check_identity(effective, changed)
                    check_request(changed)
                    check(changed)
                except InvalidArgument as error:
                    raise _failure(name, f"made the spec invalid ({error.message.splitlines()[0]})") from None
                made += changes(effective, changed, name)
                effective = changed
        return Vetted(spec, effective, made)

    async def _apply(self, name: str, spec: SpecT, origin: Origin) -> SpecT:
        """A secret travels as a stand-in, so it keeps its place if the policy moves what holds it."""
        secrets: dict[str, str] = {}

        def hide(secret: str) -> str:
            secrets[stand_in := f"(secret {len(secrets) + 1})"] = secret
            return stand_in

        try:
            answer = await self._pool.ask(Question(name, self._seconds, map_secrets(spec, hide), origin))
        except Silence as silence:
            log.error("the policy %s %s", name, silence)
            raise _failure(name, str(silence)) from None
        _raise_unless_passed(name, answer)
        changed: SpecT = answer.spec
        return map_secrets(changed, lambda value: secrets.get(value, value))


def _raise_unless_passed(name: str, answer: Answer) -> None:
    if answer.failure:
        log.error("the policy %s failed", name, extra={"details": answer.details})
        raise _failure(name, f"failed with {answer.failure}, whose details are in the server's log")
    if answer.refusal is not None:
        why = answer.refusal.encode(errors="replace").decode().strip()[:MAX_REFUSAL] or "It gives no reason."
        raise FailedPrecondition(f"The policy `{name}` refuses this: {why}", reason=REFUSED)


def _check_identity(before: SpecT, after: SpecT) -> None:
    """Clients and other specs refer to it by these."""
    if before.name != after.name:
        raise InvalidArgument("a policy cannot change `name`")
    had, has = ({field.name for field, _ in each.ListFields()} for each in (before, after))
    for key in sorted((had ^ has) & KINDS):
        raise InvalidArgument(f"a policy cannot add or remove `{key}`")


def _failure(name: str, what: str) -> FailedPrecondition:
    message = f"The policy `{name}` {what}, so the request is refused. Tell the server's admin."
    return FailedPrecondition(message, reason="POLICY_FAILED")
