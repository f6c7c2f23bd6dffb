"""What jobs use."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from moorage.api.metrics.v1.metrics_pb2 import GetJobMetricsRequest, JobMetrics, ScrapeProjectRequest, ScrapeRequest
from moorage.api.metrics.v1.metrics_pb2_grpc import MetricServiceStub
from moorage.sdk.connection import Connection
from moorage.wire.bounds import MAX_POINTS
from moorage.wire.times import timestamp


class Metrics:
    """`Client.metrics`. `name` may be a replica's id. Attempt 0 is the latest, and `limit` keeps the newest points."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = MetricServiceStub(connection.channel)

    def get(
        self,
        name: str,
        *,
        job: int = 0,
        attempt: int = 0,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 0,
    ) -> JobMetrics:
        request = GetJobMetricsRequest(project=self._project, run=name, job=job, attempt=attempt, limit=limit)
        request.MergeFrom(GetJobMetricsRequest(start_time=timestamp(since), end_time=timestamp(until)))
        return self._connection.call(lambda: self._stub.GetJobMetrics(request))

    def watch(self, name: str, *, job: int = 0, attempt: int = 0, limit: int = 0) -> Iterator[JobMetrics]:
        """The points so far, and then only new ones, until the attempt has ended."""
        request = GetJobMetricsRequest(project=self._project, run=name, job=job, attempt=attempt, limit=limit)
        for reply in self._connection.stream(lambda: self._stub.WatchJobMetrics(request)):
            request.attempt = reply.attempt
            if reply.points:
                request.limit = MAX_POINTS
                request.start_time.CopyFrom(reply.points[-1].time)
            yield reply

    def scrape(self, *, whole_server: bool = False) -> str:
        """The project's series in Prometheus's text format. A global admin may ask for the `whole_server`."""
        pieces: list[bytes] = []

        def start_over() -> Any:
            pieces.clear()
            if whole_server:
                return self._stub.Scrape(ScrapeRequest())
            return self._stub.ScrapeProject(ScrapeProjectRequest(project=self._project))

        for body in self._connection.stream(start_over):
            pieces.append(body.data)
        return b"".join(pieces).decode()
