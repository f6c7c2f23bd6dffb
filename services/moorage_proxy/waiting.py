"""Holds the requests of a service that has no ready replica."""

import asyncio

from moorage.units import count_of, format_duration
from moorage_chassis.envoy.names import REPORT_EVERY
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.policy import Policy
from moorage_proxy.stats import Stats
from moorage_proxy.steering.envoys import Envoys
from moorage_proxy.steering.surveyor import Surveyor

GONE = "The service has ended. `moorage why` says why."


class WaitingRoom:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, envoys: Envoys, stats: Stats, policy: Policy) -> None:
        self._wakeups = chassis.db.wakeups
        self._surveyor = surveyor
        self._envoys = envoys
        self._stats = stats
        self._policy = policy

    async def hold(self, credential_id: str, service_id: str) -> str:
        """Returns why the request is refused, or nothing once it can go on."""
        site = (await self._surveyor.current()).sites.get(service_id)
        if site is None or not site.is_served_by(credential_id):
            return GONE
        if self._is_open(credential_id, service_id):
            return ""
        waiting, is_admitted = self._stats.waiting, False
        waiting[service_id] += 1
        try:
            if waiting[service_id] > self._policy.wake_queue:
                return f"The service has no ready replica, and {count_of(self._policy.wake_queue, 'request')} waiting."
            if waiting[service_id] == 1:
                self._wakeups.fire([topics.DEMAND])
            refusal = await self._await_replica(credential_id, service_id)
            is_admitted = not refusal
            return refusal
        finally:
            waiting -= {service_id: 1}
            if not is_admitted:  # Envoy counts the others
                self._stats.count(service_id, asyncio.get_running_loop().time(), requests=1)

    async def _await_replica(self, credential_id: str, service_id: str) -> str:
        clock, limit = asyncio.get_running_loop().time, self._policy.limits.wake_timeout
        deadline = clock() + limit.total_seconds()
        with self._wakeups.subscribe(topics.SETTLED) as alarm:
            while not self._is_open(credential_id, service_id):
                if service_id not in (await self._surveyor.current()).sites:
                    return GONE
                if (since := clock()) >= deadline:
                    return f"The service has had no ready replica for {format_duration(limit)}. `moorage why` says why."
                await alarm.wait(min(deadline - since, REPORT_EVERY))
                self._stats.count(service_id, clock(), busy=clock() - since)
        return ""

    def _is_open(self, credential_id: str, service_id: str) -> bool:
        """An Envoy that is on its way to the next snapshot may have dropped the replica already."""
        envoys = [envoy for envoy in self._envoys if envoy.credential_id == credential_id]
        snapshots = [each for envoy in envoys for each in (envoy.settled, envoy.session and envoy.session.snapshot)]
        sites = [snapshot.sites.get(service_id) if snapshot else None for snapshot in snapshots]
        return bool(sites) and all(site and site.is_warm for site in sites)
