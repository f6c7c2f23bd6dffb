"""A project's gateways."""

from collections.abc import Iterator

from moorage.api.proxy.v1 import gateways_pb2 as pb
from moorage.api.proxy.v1.gateways_pb2_grpc import GatewayServiceStub
from moorage.sdk.connection import Connection, new_id


class Gateways:
    """`Client.gateways`."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._call, self._pages = connection.call, connection.pages
        self._project = project
        self._stub = GatewayServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Gateway]:
        return self._pages(self._stub.ListGateways, pb.ListGatewaysRequest(project=self._project), "gateways")

    def get(self, name: str) -> pb.Gateway:
        return self._call(lambda: self._stub.GetGateway(pb.GetGatewayRequest(project=self._project, name=name)))

    def plan(self, spec: pb.GatewaySpec) -> pb.GatewayPlan:
        request = pb.PlanGatewayRequest(project=self._project, spec=spec)
        return self._call(lambda: self._stub.PlanGateway(request))

    def apply(self, spec: pb.GatewaySpec) -> pb.Gateway:
        request = pb.ApplyGatewayRequest(project=self._project, spec=spec, request_id=new_id())
        return self._call(lambda: self._stub.ApplyGateway(request))

    def delete(self, name: str) -> None:
        request = pb.DeleteGatewayRequest(project=self._project, name=name, request_id=new_id())
        self._call(lambda: self._stub.DeleteGateway(request))

    def invite(self, name: str) -> pb.EnvoyInvitation:
        """A token for `moorage gateway join`."""
        request = pb.InviteEnvoyRequest(project=self._project, name=name, request_id=new_id())
        return self._call(lambda: self._stub.InviteEnvoy(request))

    def evict(self, name: str, envoy_id: str) -> pb.Gateway:
        request = pb.EvictEnvoyRequest(project=self._project, name=name, id=envoy_id, request_id=new_id())
        return self._call(lambda: self._stub.EvictEnvoy(request))
