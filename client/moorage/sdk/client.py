"""The client."""

import logging
import math
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1 import runs_pb2 as pb
from moorage.api.jobs.v1.runs_pb2_grpc import RunServiceStub
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.logs.v1.logs_pb2 import ReadLogsRequest, ReadLogsResponse
from moorage.api.logs.v1.logs_pb2_grpc import LogServiceStub
from moorage.api.offers.v1 import offers_pb2
from moorage.api.offers.v1.offers_pb2_grpc import OfferServiceStub
from moorage.api.proxy.v1.tunnels_pb2 import OpenTunnelRequest, Target
from moorage.errors import InvalidArgument
from moorage.sdk.connection import Connection, new_id
from moorage.sdk.profile import Profile
from moorage.sdk.sending import sendable
from moorage.sdk.servers import find_profile
from moorage.sdk.tunnels import Source, Tunnel, open_tunnel, unpack
from moorage.wire.messages import copy_of
from moorage.wire.times import duration, timestamp

if TYPE_CHECKING:
    from moorage.sdk.accounts import Accounts, Users
    from moorage.sdk.backends import Backends
    from moorage.sdk.fleets import Fleets
    from moorage.sdk.gateways import Gateways
    from moorage.sdk.ledger import Ledger
    from moorage.sdk.limits import Limits
    from moorage.sdk.metrics import Metrics
    from moorage.sdk.projects import Projects
    from moorage.sdk.queue import Queue
    from moorage.sdk.secrets import Secrets
    from moorage.sdk.services import Services
    from moorage.sdk.strangers import Strangers
    from moorage.sdk.volumes import Volumes
    from moorage.sdk.webhooks import Webhooks

log = logging.getLogger(__name__)

FINAL_STATUSES = (RunStatus.done, RunStatus.failed, RunStatus.terminated)
WAITING = (RunStatus.pending, RunStatus.submitted)

LONGEST_DEADLINE = 1e8

Notify = Callable[[str], None]


class Client:
    """One project on one server. Failures raise subclasses of `moorage.errors.MoorageError`.

    `server` is an address, or a name that `moorage login` has saved. Without it and MOORAGE_SERVER it uses the default
    one, or else the embedded server, which it starts if `autostart` allows.
    `notify` hears of that start, and of outages. Wherever a method takes a run's name, its id serves too.
    """

    def __init__(
        self,
        server: str | Profile | None = None,
        token: str | None = None,
        project: str | None = None,
        *,
        autostart: bool = True,
        notify: Notify = log.warning,
    ) -> None:
        self.profile = find_profile(server, token, project, autostart, notify)
        self.project = self.profile.project
        self._notify = notify
        self._connection = Connection(self.profile, notify)
        self._runs = RunServiceStub(self._connection.channel)

    # Each part is imported when it is first used, since a command needs one or two and would wait for all.

    @cached_property
    def fleets(self) -> "Fleets":
        from moorage.sdk.fleets import Fleets

        return Fleets(self._connection, self.project)

    @cached_property
    def volumes(self) -> "Volumes":
        from moorage.sdk.volumes import Volumes

        return Volumes(self._connection, self.project)

    @cached_property
    def services(self) -> "Services":
        from moorage.sdk.services import Services

        return Services(self, self._connection)

    @cached_property
    def gateways(self) -> "Gateways":
        from moorage.sdk.gateways import Gateways

        return Gateways(self._connection, self.project)

    @cached_property
    def backends(self) -> "Backends":
        from moorage.sdk.backends import Backends

        return Backends(self._connection, self.project)

    @cached_property
    def metrics(self) -> "Metrics":
        from moorage.sdk.metrics import Metrics

        return Metrics(self._connection, self.project)

    @cached_property
    def ledger(self) -> "Ledger":
        from moorage.sdk.ledger import Ledger

        return Ledger(self._connection, self.project)

    @cached_property
    def limits(self) -> "Limits":
        from moorage.sdk.limits import Limits

        return Limits(self._connection, self.project)

    @cached_property
    def webhooks(self) -> "Webhooks":
        from moorage.sdk.webhooks import Webhooks

        return Webhooks(self._connection, self.project)

    @cached_property
    def accounts(self) -> "Accounts":
        from moorage.sdk.accounts import Accounts

        return Accounts(self._connection)

    @cached_property
    def users(self) -> "Users":
        from moorage.sdk.accounts import Users

        return Users(self._connection)

    @cached_property
    def strangers(self) -> "Strangers":
        from moorage.sdk.strangers import Strangers

        return Strangers(self._connection)

    @cached_property
    def projects(self) -> "Projects":
        from moorage.sdk.projects import Projects

        return Projects(self._connection, self.project)

    @cached_property
    def secrets(self) -> "Secrets":
        from moorage.sdk.secrets import Secrets

        return Secrets(self._connection, self.project)

    @cached_property
    def queue(self) -> "Queue":
        from moorage.sdk.queue import Queue

        return Queue(self, self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def plan(self, spec: RunSpec, *, max_offers: int = 0) -> pb.RunPlan:
        """Checks a spec, and says where it would run. With `max_offers`, also what could be rented for it."""
        request = pb.PlanRunRequest(project=self.project, spec=sendable(spec), max_offers=max_offers)
        return self._connection.call(lambda: self._runs.PlanRun(request))

    def upload(self, spec: RunSpec, progress: Notify = lambda _: None) -> RunSpec:
        """Sends the spec's `files` and `repos`, and returns a spec that names the uploads. `apply` does this too."""
        filled = copy_of(spec)
        if not all(file.upload for file in spec.files) or not all(repo.upload for repo in spec.repos):
            from moorage.sdk.uploads import Uploader

            Uploader(self._connection, self.project, self.plan(spec).max_upload_size, progress).fill(filled)
        return filled

    def apply(self, spec: RunSpec | str | os.PathLike[str], *, request_id: str = "") -> pb.Run:
        """Submits a spec, or the configuration file at a path. Repeating a `request_id` makes no second run.

        A service with the name of a live service becomes its next version.
        """
        if not isinstance(spec, RunSpec):
            from moorage.config.loading import load

            first, *more = load(spec, warn=self._notify)
            if more or not isinstance(first, RunSpec):
                raise InvalidArgument(
                    f"{spec} holds more than one run. Use `queue.apply_pipeline(config.loading.load(path))`."
                )
            spec = first
        request = pb.ApplyRunRequest(
            project=self.project, spec=sendable(self.upload(spec)), request_id=request_id or new_id()
        )
        return self._connection.call(lambda: self._runs.ApplyRun(request))

    def get(self, name: str) -> pb.Run:
        return self._connection.call(lambda: self._runs.GetRun(pb.GetRunRequest(project=self.project, name=name)))

    def runs(
        self,
        *,
        active_only: bool = False,
        statuses: Iterable[RunStatus.Enum.ValueType] = (),
        user: str = "",
        name_contains: str = "",
        type: str = "",
        placed_only: bool = False,
        page_size: int = 0,
    ) -> Iterator[pb.Run]:
        """Newest first. Pages are fetched as they are needed. The filters are those of `ListRunsRequest`."""
        request = pb.ListRunsRequest(
            project=self.project,
            active_only=active_only,
            statuses=statuses,
            user=user,
            name_contains=name_contains,
            type=type,
            placed_only=placed_only,
            page_size=page_size,
        )
        return self._connection.pages(self._runs.ListRuns, request, "runs")

    def instances(self) -> Iterator[Instance]:
        return self.fleets.hosts()

    def list_offers(self, request: offers_pb2.ListOffersRequest) -> offers_pb2.ListOffersResponse:
        """One page of `offers`, with their total and what was ruled out. The request's `project` is filled in."""
        request.project, offers = self.project, OfferServiceStub(self._connection.channel)
        return self._connection.call(lambda: offers.ListOffers(request))

    def list_gpus(self, request: offers_pb2.ListGpusRequest) -> offers_pb2.ListGpusResponse:
        """The same, of `gpus`."""
        request.project, offers = self.project, OfferServiceStub(self._connection.channel)
        return self._connection.call(lambda: offers.ListGpus(request))

    def offers(self, wanted: offers_pb2.OfferFilter | None = None, *, page_size: int = 0) -> Iterator[offers_pb2.Offer]:
        """What providers rent out, cheapest first. Pages are fetched as they are needed."""
        request = offers_pb2.ListOffersRequest(project=self.project, filter=wanted, page_size=page_size)
        return self._connection.pages(OfferServiceStub(self._connection.channel).ListOffers, request, "offers")

    def gpus(
        self, wanted: offers_pb2.OfferFilter | None = None, group_by: Iterable[offers_pb2.GroupBy.ValueType] = ()
    ) -> Iterator[offers_pb2.GpuGroup]:
        """The same, summed up by GPU."""
        request = offers_pb2.ListGpusRequest(project=self.project, filter=wanted, group_by=group_by)
        return self._connection.pages(OfferServiceStub(self._connection.channel).ListGpus, request, "gpus")

    def explain(self, name: str) -> pb.Explanation:
        """What the run waits for, or why it ended."""
        request = pb.ExplainRunRequest(project=self.project, name=name)
        return self._connection.call(lambda: self._runs.ExplainRun(request))

    def watch(self, name: str, *, timeout: float | None = None) -> Iterator[pb.Run]:
        """The run now and at each change, until it has ended. Raises TimeoutError after `timeout` seconds."""
        deadline, last = time.monotonic() + (math.inf if timeout is None else timeout), self.get(name)
        request = pb.WatchRunRequest(project=self.project, name=last.id)  # its name may pass to a later run

        def resume() -> Any:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"The run `{name}` has not ended.")
            return self._runs.WatchRun(request, timeout=left if left < LONGEST_DEADLINE else None)

        yield last
        if last.status not in FINAL_STATUSES:
            for run in self._connection.stream(resume):
                if run != last:
                    yield (last := run)

    def wait(self, name: str, *, timeout: float | None = None) -> pb.Run:
        """Returns the run once it has ended, however it did."""
        for run in self.watch(name, timeout=timeout):
            last = run
        return last

    def stop(self, name: str, *, abort: bool = False) -> pb.Run:
        """Returns before the run has ended. `abort` kills it without `stop_signal` and `stop_grace`."""
        request = pb.StopRunRequest(project=self.project, name=name, abort=abort, request_id=new_id())
        return self._connection.call(lambda: self._runs.StopRun(request))

    def update(self, name: str, *, inactivity_duration: timedelta | None) -> pb.Run:
        """Changes how long a live dev environment may stay without a connection. None means without limit."""
        limit = None if inactivity_duration is None else duration(inactivity_duration)
        request = pb.UpdateRunRequest(project=self.project, name=name, inactivity_duration=limit, request_id=new_id())
        return self._connection.call(lambda: self._runs.UpdateRun(request))

    def delete(self, name: str) -> None:
        """Deletes a finished run and its logs."""
        request = pb.DeleteRunRequest(project=self.project, name=name, request_id=new_id())
        self._connection.call(lambda: self._runs.DeleteRun(request))

    def logs(
        self, name: str, *, job: int = 0, follow: bool = False, since: datetime | None = None, tail: int | None = None
    ) -> Iterator[bytes]:
        """The latest attempt's output, in pieces of any size. `follow` goes on, through retries, to the run's end."""
        read = self.follow_logs if follow else self.read_logs
        for reply in read(name, job=job, since=since, tail=tail):
            if reply.chunk.data:
                yield reply.chunk.data

    def follow_logs(
        self, name: str, *, job: int = 0, since: datetime | None = None, tail: int | None = None
    ) -> Iterator[ReadLogsResponse]:
        """`read_logs` of the latest attempt, and then of each that follows it."""
        run = self.services.replica(name)
        number = run.jobs[0].attempt.number
        while True:
            yield from self.read_logs(run.id, job=job, attempt=number, follow=True, since=since, tail=tail)
            if not self.has_next_attempt(run.id, number):
                return
            number, tail = number + 1, None

    def read_logs(
        self,
        name: str,
        *,
        job: int = 0,
        attempt: int = 0,
        follow: bool = False,
        offset: int = 0,
        since: datetime | None = None,
        tail: int | None = None,
    ) -> Iterator[ReadLogsResponse]:
        """One attempt's output with its offsets and times, and how it ended. Attempt 0 is the latest."""
        logs = LogServiceStub(self._connection.channel)
        request = ReadLogsRequest(
            project=self.project,
            run=self.services.replica(name).id,
            job=job,
            attempt=attempt,
            offset=offset,
            since=timestamp(since),
            tail=tail,
            follow=follow,
        )
        for reply in self._connection.stream(lambda: logs.ReadLogs(request)):
            if reply.HasField("chunk"):
                request.attempt, request.offset = reply.attempt, reply.chunk.offset + len(reply.chunk.data)
                request.ClearField("tail")
            yield reply

    def has_next_attempt(self, name: str, number: int) -> bool:
        """Waits until the run has ended, or has been tried again after attempt `number`."""
        for run in self.watch(name):
            if has_next := run.jobs[0].attempt.number > number:
                break
        return has_next

    def tunnel(self, name: str, target: Target, source: Source = (), *, job: int = 0) -> Tunnel:
        """A connection to a port or the SSH server of a running job."""
        opening = OpenTunnelRequest(project=self.project, run=name, job=job, target=target)
        return open_tunnel(self._connection, opening, source)

    def fetch(self, name: str, path: str, destination: str | os.PathLike[str], *, job: int = 0) -> Path:
        """Copies a job's file or folder, as `cp -rH` would, and returns the copy's path. The run may have ended."""
        own_name = "" if path.endswith("/.") or path == "~" else posixpath.basename(posixpath.normpath(path))
        into = os.path.isdir(destination) or os.fspath(destination).endswith("/")
        copy = Path(destination, own_name if into and own_name != ".." else "")
        unpack(self.tunnel(name, Target(path=path), job=job), copy)
        return copy
