import asyncio
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy.orm import Session

from moorage.api.proxy.v1 import traffic_pb2 as pb
from moorage.errors import NotFound
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_proxy import addresses, topics
from moorage_proxy.landscape import Site
from moorage_proxy.policy import Policy
from moorage_proxy.steering.envoys import Envoys
from moorage_proxy.steering.snapshot import PATHS
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.tables import Certificate
from moorage_proxy.tally import Tally

# A service that was applied a moment ago must not look missing.
WATCH_LAG = 1.0


class TrafficApi:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, envoys: Envoys, tally: Tally, policy: Policy) -> None:
        self._db = chassis.db
        self._surveyor = surveyor
        self._envoys = envoys
        self._tally = tally
        self._policy = policy

    async def get_traffic(self, request: pb.GetTrafficRequest, caller: Caller) -> pb.Traffic:
        site, landscape = await self._find(request), await self._surveyor.current()
        record, envoys, stats = site.record, self._envoys.serving(site), self._tally.stats
        tunnelled = {attempt_id for envoy in envoys for attempt_id in envoy.settled.tunnelled}
        problems = [*addresses.problems_of(site, landscape), *self._envoys.refusals(site.front, PATHS)]
        if site.has_https and site.front and site.front.uses_acme and site.hostname not in site.front.certificates:
            problems += await self._db.read(lambda session: list(_certificate_problem(session, site.hostname)))
        return pb.Traffic(
            urls=addresses.urls_of(site, self._policy),
            model_urls=addresses.model_urls_of(site, self._policy),
            problem=". ".join(problems),
            windows=stats.windows(record.id, now := asyncio.get_running_loop().time()),
            history=stats.history(record.id, now) if request.history else (),
            in_flight=self._tally.in_flight(record.id),
            waiting=stats.waiting[record.id],
            tunnelled_replicas=[replica.number for replica in record.replicas if replica.attempt_id in tunnelled],
            routed=bool(envoys) and all(envoy.settled.sites.get(record.id) == site for envoy in envoys),
        )

    async def _find(self, request: pb.GetTrafficRequest) -> Site:
        with suppress(TimeoutError), self._db.wakeups.subscribe(topics.LANDSCAPE) as alarm:
            await self._surveyor.current()
            async with asyncio.timeout(WATCH_LAG):
                while True:
                    for site in (await self._surveyor.current()).sites.values():
                        if site.record.project == request.project and request.name in (
                            site.record.name,
                            site.record.id,
                        ):
                            return site
                    await alarm.wait()
        message = f"There is no live service `{request.name}` in the project `{request.project}`."
        raise NotFound(message, reason="SERVICE_NOT_FOUND")


def _certificate_problem(session: Session, hostname: str) -> Iterator[str]:
    row = session.get(Certificate, hostname)
    yield f"{hostname} has no certificate yet" + (f": {row.problem}" if row and row.problem else "")
