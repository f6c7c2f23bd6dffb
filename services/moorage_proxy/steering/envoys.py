"""The Envoys that are connected, and what each has reported."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.api.proxy.envoy.loads_pb2 import LoadStatsRequest
from moorage.api.proxy.envoy.node_pb2 import Node
from moorage.errors import ResourceExhausted
from moorage_chassis.envoy.credentials import OWN_ENVOY
from moorage_chassis.rpc.peers import PING_SECONDS
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.landscape import Front, Landscape, Site
from moorage_proxy.policy import Policy
from moorage_proxy.steering.session import Session
from moorage_proxy.steering.snapshot import DOMAINS, HTTP_LISTENER, HTTPS_LISTENER, PATHS, Snapshot

MAX_PER_CREDENTIAL = 100
# For so long, one that has lost the server is taken to go on serving with what it had.
ABSENT_FOR = timedelta(seconds=60)
# One that was with a replica which froze finds that out by a ping.
OWN_ABSENT_FOR = timedelta(seconds=2 * PING_SECONDS)
# A request that was still connecting when its replica was dropped shows only in a later report.
QUIET_REPORTS = 2
CATCH_UP_TIMEOUT = 15.0
MAX_REFUSAL = 300

_UNBOUND = re.compile(r"cannot bind '([^']*)': (.*)")


@dataclass(eq=False)
class Envoy:
    """One process."""

    credential_id: str
    node: Node
    streams: int = 0
    session: Session | None = None
    settled: Snapshot = field(default_factory=Snapshot)
    checks: dict[str, bool] = field(default_factory=dict)
    """The results of its health checks, by cluster."""
    under_way: dict[str, dict[str, int]] = field(default_factory=dict)
    """By service, and then by gauge."""
    quiet: dict[str, int] = field(default_factory=dict)
    """For each draining attempt, how many reports in a row have shown no request."""

    def draining(self) -> Iterator[tuple[Site, str]]:
        for site in self.settled.sites.values():
            for replica in site.record.replicas:
                if replica.phase == ReplicaPhase.draining:
                    yield site, replica.attempt_id

    def note_loads(self, report: LoadStatsRequest) -> None:
        clusters = {each.cluster_name for each in report.cluster_stats}
        localities = (locality for each in report.cluster_stats for locality in each.upstream_locality_stats)
        busy = {each.locality.sub_zone for each in localities if each.total_requests_in_progress}
        self.quiet = {
            attempt_id: self.quiet.get(attempt_id, 0) + 1
            for site, attempt_id in self.draining()
            if attempt_id not in busy and clusters.issuperset(site.clusters)
        }

    def has_drained(self, attempt_id: str) -> bool:
        return self.quiet.get(attempt_id, 0) >= QUIET_REPORTS


class Envoys:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._policy = policy
        self._chassis = chassis
        self._started = chassis.world.now()
        self._left: dict[str, datetime] = {}
        self._known: dict[tuple[str, str], Envoy] = {}

    def start_listening(self) -> None:
        """As the new leader, which Envoys have yet to find."""
        self._started, self._left = self._chassis.world.now(), {}

    def __iter__(self) -> Iterator[Envoy]:
        return iter(self._known.values())

    @contextmanager
    def connection(self, credential_id: str, node: Node) -> Iterator[Envoy]:
        """An Envoy is known for as long as one of its streams is open."""
        key = credential_id, node.id
        if key not in self._known and Counter(each for each, _ in self._known)[credential_id] >= MAX_PER_CREDENTIAL:
            raise ResourceExhausted(f"At most {MAX_PER_CREDENTIAL} Envoys may share a credential.")
        envoy = self._known.setdefault(key, Envoy(credential_id, node))
        envoy.streams += 1
        try:
            yield envoy
        finally:
            envoy.streams -= 1
            if not envoy.streams:
                del self._known[key]
                self._left[credential_id] = self._chassis.world.now()
                self._chassis.db.wakeups.fire([topics.SETTLED])

    def serving(self, site: Site) -> list[Envoy]:
        """Empty while the server's own is away."""
        found = [envoy for envoy in self if site.is_served_by(envoy.credential_id)]
        return found if any(envoy.credential_id == OWN_ENVOY for envoy in found) else []

    async def catch_up(self, landscape: Landscape) -> None:
        """Returns once every Envoy has it or a later one, or after a while."""

        def is_behind(envoy: Envoy) -> bool:
            return not envoy.settled.landscape or envoy.settled.landscape.number < landscape.number

        with suppress(TimeoutError), self._chassis.db.wakeups.subscribe(topics.SETTLED) as alarm:
            async with asyncio.timeout(CATCH_UP_TIMEOUT):
                while any(map(is_behind, self)):
                    await alarm.wait()

    def refusals(self, front: Front | None, *more: str) -> Iterator[str]:
        """What keeps a gateway, and the resources that are named, from working."""
        names = {*more, *((DOMAINS, HTTP_LISTENER, HTTPS_LISTENER, *front.certificates) if front else ())}
        for envoy in self:
            is_own = envoy.credential_id == OWN_ENVOY
            if envoy.session and (is_own or (front and envoy.credential_id in front.envoy_ids)):
                who = "The server's Envoy" if is_own else f"The Envoy on {envoy.node.cluster}"
                for (_, name), why in envoy.session.refusals.items():
                    if name in names:
                        yield f"{who} {_explained(why, has_setting=is_own and name != PATHS)}"

    def absent_until(self, site: Site) -> datetime:
        """Until when one of the site's Envoys may be serving unseen."""
        absent = (site.front.envoy_ids if site.front else frozenset()) - {each.credential_id for each in self}
        times = [self._left.get(each, self._started) + ABSENT_FOR for each in absent]
        if self._policy.is_replicated:  # the own ones are many, and nobody knows how many
            times.append(self._left.get(OWN_ENVOY, self._started) + OWN_ABSENT_FOR)
        return max(times, default=self._started)


def _explained(refusal: str, *, has_setting: bool) -> str:
    if not (unbound := _UNBOUND.search(refusal)):
        return f"has refused its configuration: {refusal[:MAX_REFUSAL]}"
    advice = ". The settings `gateway_http_port` and `gateway_https_port` move it"
    return f"cannot listen on {unbound[1]}: {unbound[2].lower()}{advice * has_setting}"
