"""A project's backends."""

from collections.abc import Iterator

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.api.offers.v1.backends_pb2_grpc import BackendServiceStub
from moorage.sdk.connection import SLOW_CALL, Connection, new_id


class Backends:
    """`Client.backends`."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = BackendServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Backend]:
        return self._connection.pages(
            self._stub.ListBackends, pb.ListBackendsRequest(project=self._project), "backends"
        )

    def checked(self) -> list[pb.Backend]:
        """Asks each provider whether the credentials still work."""
        request = pb.ListBackendsRequest(project=self._project, check=True)
        return list(self._connection.call(lambda: self._stub.ListBackends(request, timeout=SLOW_CALL)).backends)

    def set(self, spec: pb.BackendSpec) -> pb.Backend:
        request = pb.SetBackendRequest(project=self._project, spec=spec, request_id=new_id())
        return self._connection.call(lambda: self._stub.SetBackend(request, timeout=SLOW_CALL))

    def delete(self, name: str) -> None:
        request = pb.DeleteBackendRequest(project=self._project, type=name, request_id=new_id())
        self._connection.call(lambda: self._stub.DeleteBackend(request))
