"""The logs service's gRPC handlers."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from moorage.api.jobs.v1.internal_pb2 import GetAttemptRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.logs.v1 import agent_pb2 as agent
from moorage.api.logs.v1 import logs_pb2 as pb
from moorage.errors import InvalidArgument, PermissionDenied, Violation
from moorage.wire.times import as_datetime
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_logs import chunks, store
from moorage_logs.reading import Reader
from moorage_logs.tables import Log

MAX_RESUME_POINT = 256


class LogApi:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def read_logs(self, request: pb.ReadLogsRequest, caller: Caller) -> AsyncIterator[pb.ReadLogsResponse]:
        for field in ("attempt", "offset", "tail"):
            if getattr(request, field) < 0:
                raise InvalidArgument.of(Violation(field, "must not be negative"))
        lookup = GetAttemptRequest(project=request.project, run=request.run, number=request.attempt, job=request.job)
        record = await self._jobs.GetAttempt(lookup)
        async with aclosing(Reader(self._chassis, request, record).read()) as steps:
            async for step in steps:
                if isinstance(step, pb.LogChunk):
                    yield pb.ReadLogsResponse(attempt=record.attempt.number, chunk=step)
                else:
                    yield pb.ReadLogsResponse(attempt=record.attempt.number, end=step)


class AgentApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db
        self._blobs = chassis.blobs
        self._now = chassis.world.now
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def append_log(self, request: agent.AppendLogRequest, caller: Caller) -> agent.AppendLogResponse:
        log = await self._db.read(lambda session: session.get(Log, request.attempt_id))
        log = log or await self._new_log(request.attempt_id)
        if log.instance_id != caller.id:
            raise PermissionDenied("That attempt is not on this instance.")
        store.check_kept(log)
        if not request.chunk.data:
            return agent.AppendLogResponse(size=log.size, resume_point=log.resume_point)
        if not request.chunk.offset <= log.size < chunks.end_of(request.chunk):
            return agent.AppendLogResponse(size=log.size)
        if not chunks.is_well_formed(request.chunk) or chunks.end_of(request.chunk) > log.quota:
            raise InvalidArgument.of(
                Violation("chunk", "is too large, passes the quota, or has its marks out of order")
            )
        if len(request.resume_point) > MAX_RESUME_POINT:
            raise InvalidArgument.of(Violation("resume_point", f"must be at most {MAX_RESUME_POINT} bytes"))
        segment = await store.put_segment(self._blobs, log, chunks.from_offset(request.chunk, log.size))
        size = await self._db.write(lambda tx: store.append_segment(tx, log, segment, request.resume_point))
        return agent.AppendLogResponse(size=size)

    async def _new_log(self, attempt_id: str) -> Log:
        record = await self._jobs.GetAttempt(GetAttemptRequest(id=attempt_id))
        return Log(
            attempt_id=attempt_id,
            run_id=record.run_id,
            instance_id=record.attempt.placement.instance_id,
            quota=record.log_quota,
            size=0,
            packed_size=0,
            loose_segments=0,
            # A host that was cut off may deliver its first byte long after the end.
            aging_since=as_datetime(record.close_time) if record.finished else self._now(),
        )
