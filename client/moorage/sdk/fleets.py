"""A project's fleets and hosts."""

from collections.abc import Iterable, Iterator
from typing import Any

from moorage.api.common.v1.sweep_pb2 import SweepResponse
from moorage.api.instances.v1 import fleets_pb2 as pb
from moorage.api.instances.v1.fleets_pb2_grpc import FleetServiceStub
from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.sdk.connection import SLOW_CALL, Connection, new_id


class Fleets:
    """`Client.fleets`. Changes return at once: the hosts are set up or cleaned afterwards."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = FleetServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Fleet]:
        """Without their hosts."""
        return self._connection.pages(self._stub.ListFleets, pb.ListFleetsRequest(project=self._project), "fleets")

    def hosts(self) -> Iterator[pb.Instance]:
        request = pb.ListInstancesRequest(project=self._project)
        return self._connection.pages(self._stub.ListInstances, request, "instances")

    def get(self, name: str) -> pb.Fleet:
        return self._connection.call(lambda: self._stub.GetFleet(pb.GetFleetRequest(project=self._project, name=name)))

    def host(self, name: str) -> pb.Instance:
        request = pb.GetInstanceRequest(project=self._project, name=name)
        return self._connection.call(lambda: self._stub.GetInstance(request))

    def plan(self, spec: FleetSpec, *, max_offers: int = 0) -> pb.FleetPlan:
        request = pb.PlanFleetRequest(project=self._project, spec=spec, max_offers=max_offers)
        return self._connection.call(lambda: self._stub.PlanFleet(request, timeout=SLOW_CALL))

    def apply(self, spec: FleetSpec) -> pb.Fleet:
        request = pb.ApplyFleetRequest(**self._change(), spec=spec)
        return self._connection.call(lambda: self._stub.ApplyFleet(request))

    def delete(self, name: str, *, force: bool = False) -> pb.Fleet:
        """Waits for no job with `force`, and for no host that is silent."""
        request = pb.DeleteFleetRequest(**self._change(), name=name, force=force)
        return self._connection.call(lambda: self._stub.DeleteFleet(request))

    def delete_host(self, name: str, *, force: bool = False) -> pb.Instance:
        request = pb.DeleteInstanceRequest(**self._change(), name=name, force=force)
        return self._connection.call(lambda: self._stub.DeleteInstance(request))

    def drain(self, host: str, *, undo: bool = False) -> pb.Instance:
        request = pb.DrainInstanceRequest(**self._change(), name=host, undrain=undo)
        return self._connection.call(lambda: self._stub.DrainInstance(request))

    def trust(self, host: str, fingerprint: str) -> pb.Instance:
        request = pb.TrustHostKeyRequest(**self._change(), name=host, fingerprint=fingerprint)
        return self._connection.call(lambda: self._stub.TrustHostKey(request))

    def invite(self, name: str) -> pb.Invitation:
        request = pb.CreateInvitationRequest(**self._change(), name=name)
        return self._connection.call(lambda: self._stub.CreateInvitation(request))

    def sweep(self, *, dry_run: bool = False, let_go: Iterable[str] = ()) -> SweepResponse:
        """`let_go` has the ids of strangers that it is to remove too."""
        request = pb.SweepMachinesRequest(project=self._project, dry_run=dry_run, let_go=let_go)
        return self._connection.call(lambda: self._stub.SweepMachines(request, timeout=SLOW_CALL))

    def _change(self) -> dict[str, Any]:
        return {"project": self._project, "request_id": new_id()}
