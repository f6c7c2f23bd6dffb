"""Asks the jobs service for the replicas that the load calls for."""

import asyncio
from datetime import datetime, timedelta

from moorage.api.jobs.v1.internal_pb2 import ScaleRunRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.wire.replicas import span
from moorage_chassis.envoy.names import REPORT_EVERY
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.autoscaling import Load, desired_count
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.tally import Tally


class Scaler:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, tally: Tally) -> None:
        self._chassis = chassis
        self._surveyor = surveyor
        self._tally = tally
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.DEMAND) as alarm:
            await self._chassis.reconcile("scale", self._scale, alarm)

    async def _scale(self) -> datetime | None:
        sites = self._surveyor.landscape.sites if self._surveyor.landscape else {}
        stats, now, steady = self._tally.stats, self._chassis.world.now(), asyncio.get_running_loop().time()
        self._tally.keep_only(sites)
        scaled = [(key, group) for key, site in sites.items() for group in site.record.groups]
        scaled = [(key, group) for key, group in scaled if group.replicas.HasField("scaling")]
        for service_id, group in scaled:
            seconds = int(span(group.replicas.scaling, "window").total_seconds())
            window, in_flight = stats.load(service_id, seconds, steady), self._tally.in_flight(service_id)
            rps = window.rps + stats.waiting[service_id] / seconds  # Envoy counts them only once they go on
            load = Load(rps, window.concurrency, in_flight, stats.covers(seconds, steady))
            if (desired := desired_count(group, load, now)) != group.desired:
                await self._jobs.ScaleRun(ScaleRunRequest(id=service_id, group=group.name, desired=desired))
        return now + timedelta(seconds=REPORT_EVERY) if scaled else None
