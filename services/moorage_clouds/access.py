"""A service's way to the projects' clouds, whose credentials the offers service keeps."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import product
from typing import TypeVar

import grpc
from prometheus_client import Counter

from moorage.api.offers.v1.backends_pb2 import Backend
from moorage.api.offers.v1.internal_pb2 import FindAccessRequest, LiftHoldRequest, PlaceHoldRequest
from moorage.api.offers.v1.internal_pb2_grpc import OffersInternalServiceStub
from moorage.errors import FailedPrecondition
from moorage.wire.status import from_rpc_error
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_chassis.world import run_in
from moorage_clouds import providers
from moorage_clouds.contract import Account, Cloud, Owner
from moorage_clouds.errors import CloudError, Denied, NoQuota, Refused, SoldOut, Unsure
from moorage_clouds.policy import CloudPolicy

T = TypeVar("T")
Prelude = Callable[[], Awaitable[object]] | None

CALLS_AT_ONCE = 32
# Credentials from the environment can become another account's, where every machine would seem to be gone.
PROVE_ACCOUNT_EVERY = timedelta(minutes=5)
_ERRORS = {Unsure: "unsure", Refused: "refused", SoldOut: "sold_out", NoQuota: "no_quota", Denied: "denied"}


@dataclass(frozen=True)
class _Session:
    backend: Backend
    cloud: Cloud
    opened_at: datetime


class Clouds:
    def __init__(self, chassis: Chassis, policy: CloudPolicy) -> None:
        self.policy = policy
        self._world = chassis.world
        self._offers = OffersInternalServiceStub(chassis.peer("offers"))
        self._sessions: dict[tuple[str, str], _Session] = {}
        self._turns: dict[tuple[str, str], asyncio.Lock] = {}
        self._errors = Counter(
            "moorage_provider_errors",
            "Failed calls to clouds.",
            ["backend", "kind"],
            registry=chassis.telemetry.registry,
        )
        for labels in product(providers.installed(), _ERRORS.values()):
            self._errors.labels(*labels)  # a counter that starts at 1 shows no increase

    async def backends(self, project: str = "", backend: str = "") -> Sequence[Backend]:
        return list((await self._offers.FindAccess(FindAccessRequest(project=project, type=backend))).backends)

    async def call(self, project: str, backend: str, work: Callable[[Cloud], T], just_before: Prelude = None) -> T:
        """Raises CloudError. `just_before` runs once the credentials are at hand, which can take long."""
        try:
            cloud = await self._open(project, backend)
            if just_before:
                await just_before()
            return await run_in(self._threads, lambda: work(cloud))
        except CloudError as error:
            self._errors.labels(backend, _ERRORS.get(type(error), "refused")).inc()
            if isinstance(error, Denied):
                self._sessions.pop((project, backend), None)  # the user may renew what an SDK reads only once
            raise

    async def call_as_leader(
        self, term: Term, project: str, backend: str, work: Callable[[Cloud], T], just_before: Prelude = None
    ) -> T:
        """One that wakes from a pause must not carry out what it decided before. Raises CloudError."""

        def fenced(cloud: Cloud) -> T:
            if not term.is_certain(self._world.now()):
                raise Unsure("the server could not renew its lease in time")
            return work(cloud)

        return await self.call(project, backend, fenced, just_before)

    async def hold(self, record_id: str, project: str, backend: str, description: str) -> None:
        """Before anything is made for the record. Raises Denied."""
        try:
            await self._offers.PlaceHold(
                PlaceHoldRequest(id=record_id, project=project, backend=backend, description=description)
            )
        except grpc.RpcError as failure:
            if isinstance(error := from_rpc_error(failure), FailedPrecondition):
                raise Denied(str(error)) from None
            raise

    async def lift_hold(self, record_id: str, project: str, backend: str) -> None:
        await self._offers.LiftHold(LiftHoldRequest(id=record_id, project=project, backend=backend))

    @cached_property
    def _threads(self) -> Executor:
        return self._world.executor(CALLS_AT_ONCE, "cloud")

    async def _open(self, project: str, name: str) -> Cloud:
        if not (found := await self.backends(project, name)):
            raise Denied(f"the project has no credentials for {name}. See `moorage backend`")
        (backend,) = found
        async with self._turns.setdefault((project, name), asyncio.Lock()):
            session, now = self._sessions.get((project, name)), self._world.now()
            if session is None or session.backend != backend or now - session.opened_at > PROVE_ACCOUNT_EVERY:
                session = _Session(backend, await run_in(self._threads, lambda: self._connect(backend)), now)
                self._sessions[project, name] = session
            return session.cloud

    def _connect(self, backend: Backend) -> Cloud:
        owner = Owner(self.policy.installation, backend.project)
        cloud = providers.installed()[backend.spec.type].connect(backend.spec, owner)
        if problem := account_problem(backend, cloud.account()):
            raise Denied(problem)
        return cloud


def account_problem(backend: Backend, found: Account) -> str:
    if found.id == backend.account:
        return ""
    return f"the credentials are now for the account {found.id}, and were for {backend.account}"
