"""Keeps the landscape current."""

import asyncio
from datetime import datetime, timedelta
from functools import partial

from moorage.api.accounts.v1.internal_pb2 import AccessRecord, WatchAccessRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.jobs.v1.internal_pb2 import ServiceRecord, WatchServicesRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.errors import Unavailable
from moorage_chassis.replica import Replica
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.gateways import store
from moorage_proxy.landscape import Front, Landscape, members_of, sites_of

SUSPECT_FOR = timedelta(seconds=30)
FIRST_SURVEY_TIMEOUT = 5.0


class Surveyor:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._services = Replica[ServiceRecord](chassis, lambda each: each.id, lambda each: each.live, topics.SOURCES)
        self._access = Replica[AccessRecord](chassis, _subject_of, lambda _: True, topics.SOURCES)
        self._fronts: tuple[Front, ...] | None = None
        self._suspects: dict[str, datetime] = {}
        self._challenges: dict[str, tuple[str, str]] = {}
        self._reading = asyncio.Lock()
        self._surveyed = asyncio.Event()
        self.landscape: Landscape | None = None
        """None until every source has been heard, so that no Envoy is told of half of it."""

    async def run(self) -> None:
        jobs = JobsInternalServiceStub(self._chassis.peer("jobs"))
        accounts = AccountsInternalServiceStub(self._chassis.peer("accounts"))
        wakeups = self._chassis.db.wakeups
        with wakeups.subscribe(topics.SOURCES) as sources, wakeups.subscribe(topics.GATEWAYS) as gateways:
            await asyncio.gather(
                self._services.follow(lambda at: jobs.WatchServices(WatchServicesRequest(cursor=at))),
                self._access.follow(lambda at: accounts.WatchAccess(WatchAccessRequest(cursor=at))),
                self._chassis.reconcile("gateways", self.read_fronts, gateways),
                self._chassis.reconcile("survey", self._survey, sources),
            )

    async def current(self) -> Landscape:
        if self.landscape is None:
            try:
                async with asyncio.timeout(FIRST_SURVEY_TIMEOUT):
                    await self._surveyed.wait()
            except TimeoutError:
                raise Unavailable("The server knows no services until its jobs service is up.") from None
        assert self.landscape is not None
        return self.landscape

    def suspect(self, attempt_id: str) -> None:
        self._suspects[attempt_id] = self._chassis.world.now() + SUSPECT_FOR
        self._chassis.db.wakeups.fire([topics.SOURCES])

    async def set_challenge(self, hostname: str, challenge: tuple[str, str] | None) -> None:
        self._challenges.pop(hostname, None)
        self._challenges.update({hostname: challenge} if challenge else {})
        await self._survey()

    async def read_fronts(self) -> None:
        async with self._reading:  # or an earlier reading might overwrite a later one
            self._fronts = await self._chassis.db.read(partial(store.fronts, vault=self._chassis.vault))
        await self._survey()

    async def _survey(self) -> datetime | None:
        if not (self._services.is_synced and self._access.is_synced and self._fronts is not None):
            return None
        now, records = self._chassis.world.now(), self._services.items.values()
        self._suspects = {attempt_id: until for attempt_id, until in self._suspects.items() if until > now}
        landscape = Landscape(
            sites=sites_of(records, self._fronts),
            fronts=self._fronts,
            members=members_of(self._access.items.values(), {record.project for record in records}),
            challenges=dict(self._challenges),
            suspects=frozenset(self._suspects),
            number=self.landscape.number + 1 if self.landscape else 0,
        )
        if landscape != self.landscape:
            self.landscape = landscape
            self._surveyed.set()
            self._chassis.db.wakeups.fire([topics.LANDSCAPE, topics.SETTLED, topics.DEMAND, topics.CERTIFICATES])
        return min(self._suspects.values(), default=None)


def _subject_of(record: AccessRecord) -> str:
    return (
        f"{record.WhichOneof('record')} {record.key.id}{record.user.id}{record.roster.project}{record.revoked_token_id}"
    )
