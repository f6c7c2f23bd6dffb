"""Leads one Envoy from snapshot to snapshot."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping

from moorage.api.proxy.envoy.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse
from moorage_chassis.envoy.credentials import OWN_ENVOY, credential_for
from moorage_chassis.envoy.names import REACH_PREFIX, REPORT_EVERY
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_proxy import topics
from moorage_proxy.landscape import Landscape
from moorage_proxy.policy import Listening, Policy
from moorage_proxy.steering.envoys import Envoy
from moorage_proxy.steering.session import Session
from moorage_proxy.steering.snapshot import PASSING, Kind, Snapshot
from moorage_proxy.steering.surveyor import Surveyor

log = logging.getLogger(__name__)

# Past this, a snapshot that Envoy does not answer to holds up no later one.
PATIENCE = 5.0
# So that its reports have said which replicas it can reach.
WARMING_PATIENCE = 2 * REPORT_EVERY


class Pilot:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, policy: Policy, envoy: Envoy) -> None:
        self._chassis = chassis
        self._surveyor = surveyor
        self._policy = policy
        self._envoy = envoy
        self._session = envoy.session = Session()
        self._clock = asyncio.get_running_loop().time
        self._aimed_at = self._retried_at = self._clock()
        self._basis: tuple[Landscape, Mapping[str, bool]] | None = None

    async def responses(
        self, first: DeltaDiscoveryRequest, requests: AsyncIterator[DeltaDiscoveryRequest]
    ) -> AsyncGenerator[DeltaDiscoveryResponse, None]:
        session, envoy = self._session, self._envoy
        session.receive(first)
        with self._chassis.db.wakeups.subscribe(topics.LANDSCAPE) as alarm:
            listening = asyncio.create_task(self._listen(requests, alarm))
            try:
                while not listening.done():
                    if response := await self._end_warming():
                        yield response
                    while response := session.next_response():
                        yield response
                    if session.is_settled and session.snapshot and envoy.settled is not session.snapshot:
                        envoy.settled = session.snapshot
                        self._chassis.db.wakeups.fire([topics.SETTLED])
                    if not await self._aim():
                        await alarm.wait(REPORT_EVERY if session.refusals or not session.is_settled else float("inf"))
            finally:
                listening.cancel()

    async def _listen(self, requests: AsyncIterator[DeltaDiscoveryRequest], alarm: Alarm) -> None:
        try:
            async for request in requests:
                if refused := self._session.receive(request):
                    log.warning("an Envoy has refused %s: %s", ", ".join(refused[:5]), request.error_detail.message)
                alarm.ring()
        finally:
            alarm.ring()

    async def _end_warming(self) -> DeltaDiscoveryResponse | None:
        """Or the Envoy and its pilot would wait for each other for ever."""
        landscape = self._surveyor.landscape
        if not (self._session.is_warming and landscape) or self._clock() - self._aimed_at < WARMING_PATIENCE:
            return None
        snapshot = await self._render(landscape, dict(self._envoy.checks))
        self._aimed_at = self._clock()
        return self._session.end_warming(snapshot)

    async def _aim(self) -> bool:
        """Returns whether there may be more to send."""
        session, landscape, now = self._session, self._surveyor.landscape, self._clock()
        if session.refusals and now - self._retried_at > PATIENCE:
            self._retried_at = now
            session.retry_listeners()
            return True
        if not session.snapshot:
            self._recall_checks()
        basis = landscape and (landscape, dict(self._envoy.checks))
        is_new = basis and not (self._basis and self._basis[0] is landscape and self._basis[1] == basis[1])
        if not (basis and is_new and session.is_introduced):
            return False
        if session.snapshot and not session.is_settled and now - self._aimed_at < PATIENCE:
            return False
        session.aim_at(await self._render(*basis))
        self._basis, self._aimed_at = basis, self._clock()
        return True

    def _recall_checks(self) -> None:
        """An Envoy that is back must not be sent through tunnels for want of a report."""
        for name, version in self._session.held(Kind.CLUSTER).items():
            if name.startswith(REACH_PREFIX):
                self._envoy.checks.setdefault(name, version.endswith(PASSING))

    async def _render(self, landscape: Landscape, checks: Mapping[str, bool]) -> Snapshot:
        credential_id = self._envoy.credential_id
        is_unused = not (landscape.sites or landscape.fronts or any(self._session.held(Kind.LISTENER)))
        # One of several Envoys is not ready until it has its listener.
        if (is_unused and not self._policy.is_replicated) or not landscape.knows(credential_id):
            return Snapshot(landscape)
        credential = credential_for(credential_id, self._chassis.wiring.service_key.encode())

        def render() -> Snapshot:
            from moorage_proxy.resources import rendering  # a server without services does not pay for it

            viewer = rendering.Viewer(credential_id, credential, self._listening(), self._policy.limits, checks)
            return rendering.render(landscape, viewer)

        return await asyncio.to_thread(render)

    def _listening(self) -> Listening:
        fields = self._envoy.node.metadata.fields
        numbers = (fields[key].number_value for key in ("http_port", "https_port", "paths_port"))
        ports = (int(number) if 0 <= number < 1 << 16 else 0 for number in numbers)
        listening = Listening(fields["host"].string_value, next(ports), next(ports))
        if self._envoy.credential_id != OWN_ENVOY:
            return listening
        chain, key = fields["chain"].string_value, fields["key"].string_value
        return listening._replace(paths_port=next(ports), paths_certificate=(chain, key) if chain else None)
