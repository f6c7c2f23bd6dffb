"""Stands for the proxy and its Envoys: it routes to ready replicas, and lets their requests end before it says so."""

import asyncio
from contextlib import suppress

import grpc

from moorage.api.jobs.v1.internal_pb2 import ReportReplicasRequest, WatchServicesRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.wire.backoff import Backoff
from moorage.wire.channels import with_token
from moorage.wire.watch import follow
from moorage_chassis.wakeups import Alarm
from tests.simulation.network import SERVICE_KEY, Peer, Place

LONGEST_REQUEST = 6


class Proxy(Peer):
    def __init__(self, stage, network):
        super().__init__(Place("proxy"))
        self._stage = stage
        self._jobs = JobsInternalServiceStub(with_token(network.dial("jobs"), SERVICE_KEY, wait_for_ready=True))
        self._phases = {}
        self._busy_until = {}
        self._alarm = Alarm()
        self.routed = set()
        """The attempts that get new requests."""

    def start(self):
        self.spawn(self._watch())
        self.spawn(self._report())

    def has_requests_on(self, attempt_id):
        return attempt_id in self.routed or self._busy_until.get(attempt_id, 0) > self._stage.time()

    async def _watch(self):
        stage, watch, records = self._stage, self._jobs.WatchServices, {}
        async for batch in follow(lambda at: watch(WatchServicesRequest(cursor=at)), Backoff(1, stage.random)):
            records = {**({} if batch.snapshot else records), **{record.id: record for record in batch.items}}
            self._phases = {each.attempt_id: each.phase for record in records.values() for each in record.replicas}
            wanted = {key for key, phase in self._phases.items() if phase in (ReplicaPhase.ready, ReplicaPhase.serving)}
            for attempt_id in sorted(self.routed - wanted):
                self._busy_until[attempt_id] = stage.time() + (rest := stage.random.uniform(0, LONGEST_REQUEST))
                stage.loop.call_later(rest + 0.001, self._alarm.ring)
            self.routed = wanted
            self._alarm.ring()

    async def _report(self):
        while True:
            await self._alarm.wait()
            report = ReportReplicasRequest()
            for attempt_id, phase in self._phases.items():
                if phase == ReplicaPhase.ready:
                    report.routed.append(attempt_id)
                elif phase == ReplicaPhase.draining and not self.has_requests_on(attempt_id):
                    report.drained.append(attempt_id)
            with suppress(grpc.RpcError):
                if report.ByteSize():
                    await self._jobs.ReportReplicas(report)
                continue
            await asyncio.sleep(1)
            self._alarm.ring()
