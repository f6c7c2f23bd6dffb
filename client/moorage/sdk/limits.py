"""A project's quotas and budgets."""

from collections.abc import Iterator
from datetime import timedelta

from moorage.api.ledger.v1 import limits_pb2 as pb
from moorage.api.ledger.v1.limits_pb2_grpc import LimitServiceStub
from moorage.sdk.connection import Connection, new_id


class Limits:
    """`Client.limits`. A change is in force when it returns."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = LimitServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Limit]:
        return self._connection.pages(self._stub.ListLimits, pb.ListLimitsRequest(project=self._project), "limits")

    def set(
        self,
        user: str = "",
        *,
        gpus: int | None = None,
        price: float | None = None,
        budget: float | None = None,
        stop_after: timedelta | None = None,
    ) -> pb.Limit:
        """Replaces the whole limit of a user, or without one the project's. What is None is not limited."""
        spec = pb.LimitSpec(user=user, gpus=gpus, price=price, budget=budget)
        if stop_after is not None:
            spec.stop_after.FromTimedelta(stop_after)
        request = pb.SetLimitRequest(project=self._project, spec=spec, request_id=new_id())
        return self._connection.call(lambda: self._stub.SetLimit(request))

    def delete(self, user: str = "") -> None:
        request = pb.DeleteLimitRequest(project=self._project, user=user, request_id=new_id())
        self._connection.call(lambda: self._stub.DeleteLimit(request))
