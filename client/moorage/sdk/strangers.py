"""The jobs and hosts that a restored server has no record of."""

from collections.abc import Iterator

from moorage.api.jobs.v1 import strangers_pb2 as pb
from moorage.api.jobs.v1.strangers_pb2_grpc import StrangerServiceStub
from moorage.sdk.connection import Connection, new_id


class Strangers:
    """`Client.strangers`, for global admins. Machines and disks are among the findings of each project's sweeps."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stub = StrangerServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Stranger]:
        return self._connection.pages(self._stub.ListStrangers, pb.ListStrangersRequest(), "strangers")

    def let_go(self, stranger_id: str) -> None:
        request = pb.LetStrangerGoRequest(id=stranger_id, request_id=new_id())
        self._connection.call(lambda: self._stub.LetStrangerGo(request))
