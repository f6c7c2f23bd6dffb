"""The handlers for webhooks."""

from collections.abc import Callable, Sequence
from functools import partial

from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.common.v1.events_pb2 import Event, Subject
from moorage.api.ledger.v1 import webhooks_pb2 as pb
from moorage.errors import InvalidArgument, Violation
from moorage.wire import webhook_secrets
from moorage.wire.spec_rules import NAME, NAME_RULE
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_ledger.tables import Webhook
from moorage_ledger.webhooks import outbox, posting, store, targets
from moorage_ledger.webhooks.targets import Network


class WebhookApi:
    def __init__(self, chassis: Chassis, allowed: Sequence[Network]) -> None:
        self._db, self._vault, self._world = chassis.db, chassis.vault, chassis.world
        self._allowed = allowed

    async def list_webhooks(self, request: pb.ListWebhooksRequest, caller: Caller) -> pb.ListWebhooksResponse:
        def read(session: Session) -> pb.ListWebhooksResponse:
            rows, token = read_page(session, store.webhooks_of(request.project), Webhook.name, request)
            webhooks = [store.message_of(session, row) for row in rows]
            return pb.ListWebhooksResponse(webhooks=webhooks, next_page_token=token)

        return await self._db.read(read)

    async def set_webhook(self, request: pb.SetWebhookRequest, caller: Caller) -> pb.Webhook:
        project, spec = request.project, request.spec
        _check(spec, self._allowed)
        await self._change(request, caller, lambda tx: store.put(tx, self._vault, project, spec))
        return await self._db.read(lambda session: store.message_of(session, store.find(session, project, spec.name)))

    async def test_webhook(self, request: pb.TestWebhookRequest, caller: Caller) -> pb.DeliveryResult:
        webhook = await self._db.read(partial(store.find, project=request.project, name=request.name))
        event = Event(
            id="test-" + (self._vault.fingerprint(request).hex()[:32] if request.request_id else self._world.new_id()),
            time=timestamp(self._world.now()),
            project=webhook.project,
            target=Subject(kind="webhook", id=webhook.id, name=webhook.name),
            message="This is a test",
            actor=caller.name,
        )
        outcome = await posting.post(store.spec_of(webhook, self._vault), event, self._allowed, self._world)
        return await self._db.write(lambda tx: outbox.record(tx, webhook, event, outcome))

    async def delete_webhook(self, request: pb.DeleteWebhookRequest, caller: Caller) -> Empty:
        await self._change(request, caller, lambda tx: store.remove(tx, request.project, request.name))
        return Empty()

    async def _change(self, request: object, caller: Caller, change: Callable[[Transaction], None]) -> None:
        def act(tx: Transaction) -> str:
            change(tx)
            return ""

        await self._db.write(lambda tx: once(tx, self._vault, caller.id, request, partial(act, tx)), actor=caller.name)


def _check(spec: pb.WebhookSpec, allowed: Sequence[Network]) -> None:
    problems = {
        "name": not NAME.fullmatch(spec.name) and NAME_RULE,
        "url": spec.url and targets.problem_with(spec.url, allowed),
        "secret": spec.secret and not webhook_secrets.key_of(spec.secret) and webhook_secrets.RULE,
        "occasions": not {*spec.occasions} <= {*store.OCCASIONS} and "has one that is unknown",
    }
    if violations := [Violation(field, problem) for field, problem in problems.items() if problem]:
        raise InvalidArgument.of_spec(*violations)
