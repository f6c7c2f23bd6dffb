"""The queue, and runs that come in numbers."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.jobs.v1 import queue_pb2 as pb
from moorage.api.jobs.v1.queue_pb2_grpc import QueueServiceStub
from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.sdk.connection import Connection, new_id
from moorage.sdk.sending import sendable
from moorage.wire.page_tokens import MAX_PAGE_SIZE
from moorage.wire.times import duration

if TYPE_CHECKING:
    from moorage.sdk.client import Client


class Queue:
    """`Client.queue`. What is done to a sweep is done to each of its unfinished members."""

    def __init__(self, client: "Client", connection: Connection) -> None:
        self._client = client
        self._project = client.project
        self._connection = connection
        self._stub = QueueServiceStub(connection.channel)

    def get(self) -> pb.ListQueueResponse:
        """All that waits, in its order, and each user's recent use of GPUs."""
        request = pb.ListQueueRequest(project=self._project, page_size=MAX_PAGE_SIZE)
        whole = self._connection.call(lambda: self._stub.ListQueue(request))
        if whole.next_page_token:
            request.page_token, whole.next_page_token = whole.next_page_token, ""
            whole.entries.extend(list(self._connection.pages(self._stub.ListQueue, request, "entries")))
        return whole

    def apply_pipeline(self, specs: Iterable[RunSpec], *, request_id: str = "") -> Sequence[Run]:
        """Submits all or none, and returns each run after those that it depends on."""
        request = pb.ApplyPipelineRequest(
            project=self._project,
            specs=[sendable(self._client.upload(spec)) for spec in specs],
            request_id=request_id or new_id(),
        )
        return list(self._connection.call(lambda: self._stub.ApplyPipeline(request)).runs)

    def change(
        self,
        name: str,
        *,
        priority: int | None = None,
        max_duration: timedelta | Literal["off"] | None = None,
        max_cost: float | Literal["off"] | None = None,
    ) -> Run:
        """Changes the terms of an unfinished run. What is None stays."""
        request = pb.ChangeRunRequest(
            project=self._project,
            name=name,
            priority=priority,
            max_cost=0 if max_cost == "off" else max_cost,
            request_id=new_id(),
        )
        if max_duration is not None:
            limit = Limit(off=True) if max_duration == "off" else Limit(duration=duration(max_duration))
            request.max_duration.CopyFrom(limit)
        return self._connection.call(lambda: self._stub.ChangeRun(request))

    def hold(self, name: str) -> Run:
        """Keeps a run that has no host from starting."""
        request = pb.HoldRunRequest(project=self._project, name=name, request_id=new_id())
        return self._connection.call(lambda: self._stub.HoldRun(request))

    def release(self, name: str) -> Run:
        request = pb.ReleaseRunRequest(project=self._project, name=name, request_id=new_id())
        return self._connection.call(lambda: self._stub.ReleaseRun(request))

    def requeue(self, name: str, *, hold: bool = False) -> Run:
        """Stops a run that has a host, and puts it back in its place. Returns before it has stopped."""
        request = pb.RequeueRunRequest(project=self._project, name=name, hold=hold, request_id=new_id())
        return self._connection.call(lambda: self._stub.RequeueRun(request))

    def members(
        self, name: str, *, statuses: Iterable[RunStatus.Enum.ValueType] = (), first_index: int = 0
    ) -> Iterator[Run]:
        """Those that a sweep has made so far, by index. Pages are fetched as they are needed."""
        request = pb.ListMembersRequest(project=self._project, name=name, statuses=statuses, first_index=first_index)
        return self._connection.pages(self._stub.ListMembers, request, "runs")

    def rerun(self, name: str, *, request_id: str = "") -> Run:
        """Submits a sweep, under the same name, of those members of a finished one that did not succeed."""
        request = pb.RerunSweepRequest(project=self._project, name=name, request_id=request_id or new_id())
        return self._connection.call(lambda: self._stub.RerunSweep(request))
