"""The metrics service's gRPC handlers."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from google.api.httpbody_pb2 import HttpBody
from google.protobuf.empty_pb2 import Empty

from moorage.api.jobs.v1.internal_pb2 import AttemptRecord, GetAttemptRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.metrics.v1 import metrics_pb2 as pb
from moorage.api.metrics.v1.agent_pb2 import PushSamplesRequest
from moorage.api.metrics.v1.internal_pb2 import WatchIdlenessRequest, WatchIdlenessResponse
from moorage.errors import InvalidArgument, Violation
from moorage.wire.bounds import MAX_FRAMES, MAX_POINTS
from moorage.wire.times import as_datetime
from moorage_chassis.db.watch import watch_log
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.requests import check_span
from moorage_chassis.service import Chassis
from moorage_metrics import series, store
from moorage_metrics.exporting.exporter import Exporter
from moorage_metrics.exporting.exposition import CONTENT_TYPE
from moorage_metrics.intake import Intake
from moorage_metrics.policy import Policy
from moorage_metrics.tables import Recent

MAX_ID = 64
LONGEST_POLL = 2.0


class MetricApi:
    def __init__(self, chassis: Chassis, policy: Policy, exporter: Exporter) -> None:
        self._chassis = chassis
        self._policy = policy
        self._exporter = exporter
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def get_job_metrics(self, request: pb.GetJobMetricsRequest, caller: Caller) -> pb.JobMetrics:
        return await self._read(request, await self._find(request))

    async def watch_job_metrics(self, request: pb.GetJobMetricsRequest, caller: Caller) -> AsyncIterator[pb.JobMetrics]:
        record, status, interval = await self._find(request), None, self._policy.sample_interval
        while True:
            if record.finished and status is not None:  # its last samples may be on their way
                await asyncio.sleep(interval.total_seconds() / 10)
            is_over = (
                request.HasField("end_time") and as_datetime(request.end_time) + interval < self._chassis.world.now()
            )
            reply = await self._read(request, record)
            if reply.points or reply.status != status:
                yield reply
            if record.finished or is_over:
                return
            if reply.points:
                request.start_time.CopyFrom(reply.points[-1].time)
            status, request.limit = reply.status, MAX_POINTS
            await asyncio.sleep(min(interval.total_seconds() / 2, LONGEST_POLL))
            record = await self._jobs.GetAttempt(GetAttemptRequest(id=record.attempt.id))

    def scrape(self, request: pb.ScrapeRequest, caller: Caller) -> AsyncIterator[HttpBody]:
        return self._scrape("")

    def scrape_project(self, request: pb.ScrapeProjectRequest, caller: Caller) -> AsyncIterator[HttpBody]:
        return self._scrape(request.project)

    async def _scrape(self, project: str) -> AsyncIterator[HttpBody]:
        async with aclosing(self._exporter.scrape(project)) as pieces:
            async for piece in pieces:
                yield HttpBody(content_type=CONTENT_TYPE, data=piece)

    async def _find(self, request: pb.GetJobMetricsRequest) -> AttemptRecord:
        check_span(request)
        for field in ("attempt", "limit"):
            if getattr(request, field) < 0:
                raise InvalidArgument.of(Violation(field, "must not be negative"))
        record: AttemptRecord = await self._jobs.GetAttempt(
            GetAttemptRequest(project=request.project, run=request.run, number=request.attempt, job=request.job)
        )
        return record

    async def _read(self, request: pb.GetJobMetricsRequest, record: AttemptRecord) -> pb.JobMetrics:
        now = self._chassis.world.now()
        return await self._chassis.db.read(
            partial(series.read, request=request, record=record, policy=self._policy, now=now)
        )


class AgentApi:
    def __init__(self, chassis: Chassis, intake: Intake) -> None:
        self._world = chassis.world
        self._intake = intake

    async def push_samples(self, request: PushSamplesRequest, caller: Caller) -> Empty:
        """Frames are stored under the caller's own host, and read only for the attempts that were placed there."""
        samples = [sample for frame in request.frames for sample in frame.samples]
        clocks = request.clock + sum(frame.clock for frame in request.frames)
        names = [request.boot_id, *(sample.attempt_id for sample in samples)]
        is_sound = math.isfinite(clocks + sum(sample.age + sample.cpu_seconds for sample in samples))
        if (
            len(request.frames) > MAX_FRAMES
            or not is_sound
            or any(len(name) > MAX_ID or "\0" in name for name in names)
        ):
            raise InvalidArgument.of(
                Violation("frames", f"must be at most {MAX_FRAMES:,}, with plain ids and finite times")
            )
        await self._intake.add(store.Push(caller.id, self._world.now(), request))
        return Empty()


class InternalApi:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._db = chassis.db
        self._linger = policy.max_gap.total_seconds()

    async def watch_idleness(
        self, request: WatchIdlenessRequest, caller: Caller
    ) -> AsyncIterator[WatchIdlenessResponse]:
        pages = watch_log(self._db, store.IDLENESS, request.cursor, store.IDLE_FRAMES, Recent.revision, self._linger)
        async for rows, position in pages:
            yield WatchIdlenessResponse(items=store.idleness_in(rows), position=position)
