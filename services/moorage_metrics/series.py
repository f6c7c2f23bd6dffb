"""One attempt's points."""

from collections.abc import Generator
from contextlib import closing
from datetime import datetime
from itertools import islice

from sqlalchemy.orm import Session

from moorage.api.jobs.v1.internal_pb2 import AttemptRecord
from moorage.api.metrics.v1.metrics_pb2 import GetJobMetricsRequest, JobMetrics, Point
from moorage.units import GB
from moorage.wire.bounds import MAX_POINTS
from moorage.wire.times import as_datetime, duration, timestamp
from moorage_metrics import store
from moorage_metrics.policy import Policy

DEFAULT_LIMIT = 1000


def read(
    session: Session, request: GetJobMetricsRequest, record: AttemptRecord, policy: Policy, now: datetime
) -> JobMetrics:
    attempt, share = record.attempt, record.attempt.placement
    reply = JobMetrics(
        attempt_id=attempt.id,
        attempt=attempt.number,
        status=attempt.status,
        cpus=share.cpus,
        memory_total_bytes=int(share.memory * GB),
        gpu_count=len(share.gpu_ids),
        gpu_name=share.gpu_name,
        gpu_memory_total_bytes=int(share.gpu_memory * GB),
        interval=duration(policy.sample_interval),
    )
    if record.HasField("place_time"):
        with closing(_newest_first(session, request, record, policy, now)) as points:
            reply.points.extend(reversed(list(islice(points, min(request.limit or DEFAULT_LIMIT, MAX_POINTS)))))
    answering = {tuple(gpu.number for gpu in point.gpus) for point in reply.points}
    if len(answering) > 1:
        fewest = min(map(len, answering))
        reply.gpus_left_out = f"For a part of this time only {fewest} of its {reply.gpu_count} GPUs answered"
        for point in reply.points:
            del point.gpus[:]
    elif answering == {()} and reply.gpu_count:
        reply.gpus_left_out = "Its host's GPU driver did not answer"
    return reply


def _newest_first(
    session: Session, request: GetJobMetricsRequest, record: AttemptRecord, policy: Policy, now: datetime
) -> Generator[Point, None, None]:
    start, end = as_datetime(request.start_time), as_datetime(request.end_time) if request.HasField("end_time") else now
    closed = as_datetime(record.close_time) if record.HasField("close_time") else now
    # A summary is dated by its host's last frame, which may be from after this attempt's end.
    after, until = max(start, as_datetime(record.place_time)), min(end, closed) + policy.summary_step
    last_time = None
    with closing(store.frames_of(session, record.attempt.placement.instance_id, after, until)) as frames:
        for framed_at, frame in frames:
            time = min(framed_at, closed) if record.finished else framed_at
            sample = next((each for each in frame.samples if each.attempt_id == record.attempt.id), None)
            if sample and start < time <= end and time != last_time:
                last_time = time
                yield Point(
                    time=timestamp(time),
                    cpu_usage_percent=round(sample.cpu_percent, 2) if sample.HasField("cpu_percent") else None,
                    cpu_time_seconds=sample.cpu_seconds,
                    memory_usage_bytes=sample.memory,
                    memory_working_set_bytes=sample.working_set,
                    gpus=sample.gpus,
                )
