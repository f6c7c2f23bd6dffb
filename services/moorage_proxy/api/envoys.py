"""The calls that Envoys make."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import timedelta
from http import HTTPStatus

import grpc
from google.protobuf.empty_pb2 import Empty

from moorage.api.proxy.envoy.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse
from moorage.api.proxy.envoy.loads_pb2 import LoadStatsRequest, LoadStatsResponse
from moorage.api.proxy.envoy.metrics_pb2 import StreamMetricsMessage
from moorage.api.proxy.envoy.node_pb2 import Status
from moorage.api.proxy.envoy.waiting_pb2 import CheckRequest, CheckResponse, DeniedResponse
from moorage.wire.times import duration
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.policy import Policy
from moorage_proxy.steering.envoys import Envoy, Envoys
from moorage_proxy.steering.pilot import Pilot
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.tally import Tally
from moorage_proxy.waiting import WaitingRoom

WHILE_DRAINING = timedelta(milliseconds=100)
OTHERWISE = timedelta(hours=1)


class EnvoyApi:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, envoys: Envoys, tally: Tally, policy: Policy) -> None:
        self._chassis = chassis
        self._wakeups = chassis.db.wakeups
        self._surveyor = surveyor
        self._envoys = envoys
        self._tally = tally
        self._policy = policy
        self._room = WaitingRoom(chassis, surveyor, envoys, tally.stats, policy)

    async def delta_aggregated_resources(
        self, requests: AsyncIterator[DeltaDiscoveryRequest], caller: Caller
    ) -> AsyncIterator[DeltaDiscoveryResponse]:
        first = await anext(requests, DeltaDiscoveryRequest())
        with self._envoys.connection(caller.id, first.node) as envoy:
            pilot = Pilot(self._chassis, self._surveyor, self._policy, envoy)
            async with aclosing(pilot.responses(first, requests)) as responses:
                async for response in responses:
                    yield response

    async def stream_load_stats(
        self, requests: AsyncIterator[LoadStatsRequest], caller: Caller
    ) -> AsyncIterator[LoadStatsResponse]:
        first, asked = await anext(requests, LoadStatsRequest()), None
        with self._envoys.connection(caller.id, first.node) as envoy, self._wakeups.subscribe(topics.SETTLED) as alarm:
            listening = asyncio.create_task(self._read_loads(envoy, requests))
            listening.add_done_callback(lambda _: alarm.ring())
            try:
                while not listening.done():
                    clusters = sorted({name for site, _ in envoy.draining() for name in site.clusters})
                    if clusters != asked:
                        interval = duration(WHILE_DRAINING if (asked := clusters) else OTHERWISE)
                        yield LoadStatsResponse(clusters=clusters, load_reporting_interval=interval)
                    await alarm.wait()
            finally:
                listening.cancel()

    async def stream_metrics(self, requests: AsyncIterator[StreamMetricsMessage], caller: Caller) -> Empty:
        report: StreamMetricsMessage | None = await anext(requests, StreamMetricsMessage())
        assert report is not None
        with self._envoys.connection(caller.id, report.identifier.node) as envoy:
            while report is not None:
                sites = (await self._surveyor.current()).sites
                if self._tally.read(envoy, report, sites, asyncio.get_running_loop().time()):
                    self._wakeups.fire([topics.LANDSCAPE])
                report = await anext(requests, None)
        return Empty()

    async def check(self, request: CheckRequest, caller: Caller) -> AsyncIterator[CheckResponse]:
        if refusal := await self._room.hold(caller.id, request.attributes.context_extensions.get("service", "")):
            denied = DeniedResponse(status=Status(code=HTTPStatus.SERVICE_UNAVAILABLE), body=f"{refusal}\n")
            yield CheckResponse(status=Status(code=grpc.StatusCode.UNAVAILABLE.value[0]), denied_response=denied)
        else:
            yield CheckResponse(status=Status())

    async def _read_loads(self, envoy: Envoy, requests: AsyncIterator[LoadStatsRequest]) -> None:
        async for report in requests:
            earlier = set(filter(envoy.has_drained, envoy.quiet))
            envoy.note_loads(report)
            if set(filter(envoy.has_drained, envoy.quiet)) - earlier:
                self._wakeups.fire([topics.SETTLED])
