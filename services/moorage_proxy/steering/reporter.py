"""Tells the jobs service which replicas every Envoy has taken up, and which all have let go of."""

from datetime import datetime

from moorage.api.jobs.v1.internal_pb2 import ReportReplicasRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.landscape import takes_requests
from moorage_proxy.steering.envoys import Envoy, Envoys
from moorage_proxy.steering.surveyor import Surveyor


class Reporter:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, envoys: Envoys) -> None:
        self._chassis = chassis
        self._surveyor = surveyor
        self._envoys = envoys
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def run(self) -> None:
        self._envoys.start_listening()
        with self._chassis.db.wakeups.subscribe(topics.SETTLED) as alarm:
            await self._chassis.reconcile("report", self._report, alarm)

    async def _report(self) -> datetime | None:
        landscape, now = self._surveyor.landscape, self._chassis.world.now()
        report, deadlines = ReportReplicasRequest(), []
        for site in landscape.sites.values() if landscape else ():
            for replica in site.record.replicas:
                if replica.phase not in (ReplicaPhase.ready, ReplicaPhase.draining):
                    continue
                envoys, attempt_id = self._envoys.serving(site), replica.attempt_id
                if replica.phase == ReplicaPhase.ready:
                    if envoys and all(_routes_to(envoy, site.record.id, attempt_id) for envoy in envoys):
                        report.routed.append(attempt_id)
                elif (absent_until := self._envoys.absent_until(site)) > now:
                    deadlines.append(absent_until)
                elif envoys and all(envoy.has_drained(attempt_id) for envoy in envoys):
                    report.drained.append(attempt_id)
        if report.ByteSize():
            await self._jobs.ReportReplicas(report)
        return min(deadlines, default=None)


def _routes_to(envoy: Envoy, service_id: str, attempt_id: str) -> bool:
    site = envoy.settled.sites.get(service_id)
    return bool(site and any(each.attempt_id == attempt_id and takes_requests(each) for each in site.record.replicas))
