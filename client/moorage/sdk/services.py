"""What only services have."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from moorage.api.jobs.v1.runs_pb2 import RollBackRunRequest, Run
from moorage.api.jobs.v1.runs_pb2_grpc import RunServiceStub
from moorage.api.proxy.v1.traffic_pb2 import GetTrafficRequest, Traffic
from moorage.api.proxy.v1.traffic_pb2_grpc import TrafficServiceStub
from moorage.errors import FailedPrecondition, MoorageError, NotFound
from moorage.sdk.connection import GLANCE_TIMEOUT, Connection, new_id
from moorage.wire.replicas import default_replica

if TYPE_CHECKING:
    from moorage.sdk.client import Client

POLL = 0.05
ROUTES_PATIENCE = 15.0


def refuse_sweep(run: Run) -> None:
    """For what needs a job."""
    if run.HasField("sweep"):
        raise FailedPrecondition(f"`{run.name}` is a sweep. Name one of its members, as `{run.name}.INDEX`.")


class Services:
    """`Client.services`. A service is applied, updated and stopped as any other run is."""

    def __init__(self, client: "Client", connection: Connection) -> None:
        self._client = client
        self._connection = connection

    def traffic(self, name: str, *, history: bool = False) -> Traffic:
        """Its addresses and its load."""
        request = GetTrafficRequest(project=self._client.project, name=name, history=history)
        return self._connection.call(lambda: TrafficServiceStub(self._connection.channel).GetTraffic(request))

    def traffic_if_known(self, name: str) -> Traffic:
        """Empty if the server cannot tell at once."""
        request = GetTrafficRequest(project=self._client.project, name=name)
        stub = TrafficServiceStub(self._connection.channel)
        with suppress(MoorageError):
            return self._connection.call_once(lambda: stub.GetTraffic(request, timeout=GLANCE_TIMEOUT))
        return Traffic()

    def roll_back(self, name: str, *, version: int = 0) -> Run:
        """By default to the version before, leaving out any whose replicas never got ready."""
        request = RollBackRunRequest(project=self._client.project, name=name, version=version, request_id=new_id())
        return self._connection.call(lambda: RunServiceStub(self._connection.channel).RollBackRun(request))

    def wait_ready(self, name: str, *, timeout: float | None = None) -> Run:
        """Returns it once its `deployment` has settled or stalled, or it has ended."""
        for run in self._client.watch(name, timeout=timeout):
            if not run.HasField("deployment"):
                raise FailedPrecondition(f"`{run.name}` is not a service.")
            if run.deployment.settled or run.deployment.stalled:
                self.routed_traffic(run.id)
                break
        return run

    def routed_traffic(self, name: str) -> Traffic:
        """Waits a little for every Envoy to have its routes."""
        deadline = time.monotonic() + ROUTES_PATIENCE
        while not (traffic := self.traffic(name)).routed and time.monotonic() < deadline:
            self._connection.pause(POLL)
        return traffic

    def replica(self, name: str, number: int | None = None) -> Run:
        """A replica as a run of its own: by default the oldest that is live. Any other run stands for itself."""
        run = self._client.get(name)
        replicas = run.deployment.replicas
        refuse_sweep(run)
        if not run.HasField("deployment") and not number:
            return run
        if number is None and replicas:
            return self._client.get(default_replica(replicas, lambda each: each.phase).id)
        for replica in replicas:
            if replica.number == number:
                return self._client.get(replica.id)
        if number is None:
            raise FailedPrecondition(f"`{run.name}` has had no replica yet.", reason="NO_REPLICA")
        known = f" It has {', '.join(str(each.number) for each in replicas)}." if replicas else ""
        raise NotFound(f"`{run.name}` has no replica {number}.{known}", reason="REPLICA_NOT_FOUND")
