"""A project's webhooks."""

from collections.abc import Iterable, Iterator

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.ledger.v1 import webhooks_pb2 as pb
from moorage.api.ledger.v1.webhooks_pb2_grpc import WebhookServiceStub
from moorage.errors import InvalidArgument, Violation
from moorage.sdk.connection import Connection, new_id
from moorage.wire.webhook_secrets import new_secret

OCCASIONS = tuple(Occasion.Enum.keys()[1:])


class Webhooks:
    """`Client.webhooks`, for global admins."""

    new_secret = staticmethod(new_secret)

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection, self._project = connection, project
        self._stub = WebhookServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Webhook]:
        request = pb.ListWebhooksRequest(project=self._project)
        return self._connection.pages(self._stub.ListWebhooks, request, "webhooks")

    def set(self, name: str, url: str = "", *, secret: str = "", occasions: Iterable[str] = ()) -> pb.Webhook:
        """What is left out stays as it is. A new one needs `url` and `secret`, and by default hears of everything."""
        if not (wanted := {*occasions}) <= {*OCCASIONS}:
            raise InvalidArgument.of(Violation("occasions", f"must be among {', '.join(OCCASIONS)}"))
        spec = pb.WebhookSpec(name=name, url=url, secret=secret, occasions=map(Occasion.Enum.Value, sorted(wanted)))
        request = pb.SetWebhookRequest(project=self._project, spec=spec, request_id=new_id())
        return self._connection.call(lambda: self._stub.SetWebhook(request))

    def test(self, name: str) -> pb.DeliveryResult:
        """Sends a test message. A failure to deliver it is in the result, and raises nothing."""
        request = pb.TestWebhookRequest(project=self._project, name=name, request_id=new_id())
        return self._connection.call(lambda: self._stub.TestWebhook(request))

    def delete(self, name: str) -> None:
        request = pb.DeleteWebhookRequest(project=self._project, name=name, request_id=new_id())
        self._connection.call(lambda: self._stub.DeleteWebhook(request))
