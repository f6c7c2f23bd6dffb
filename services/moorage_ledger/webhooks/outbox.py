"""The messages that are still to be delivered. Each is committed with its event, so a restart loses none."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.ledger.v1.webhooks_pb2 import DeliveryResult
from moorage.units import count_of
from moorage.wire.times import as_datetime, timestamp
from moorage_chassis.db.database import Transaction
from moorage_ledger import topics
from moorage_ledger.tables import Delivery, Webhook
from moorage_ledger.webhooks import retries, store
from moorage_ledger.webhooks.retries import Outcome

MAX_PENDING = 10_000


def add(tx: Transaction, events: Iterable[Event]) -> None:
    if not (news := [event for event in events if event.occasion]):
        return
    projects = {event.project for event in news}
    for webhook in tx.session.scalars(select(Webhook).where(Webhook.project.in_(projects))).all():
        if wanted := list(filter(partial(_wants, webhook), news)):
            room = MAX_PENDING - store.count_pending(tx.session, webhook)
            tx.session.add_all(Delivery(webhook_id=webhook.id, event=event, due_at=tx.now) for event in wanted[:room])
            if dropped := wanted[room:]:
                store.note(tx, webhook, f"Dropped {count_of(len(dropped), 'message')}, since {MAX_PENDING:,} wait")
            webhook.revision = tx.revision
            tx.wake(topics.WEBHOOKS)


def next_of(session: Session, webhook_id: str) -> tuple[Webhook, Delivery, datetime] | None:
    """With when it is due. A message that keeps failing holds up none behind it."""
    query = select(Webhook, Delivery).join(Delivery).where(Webhook.id == webhook_id)
    if (found := session.execute(query.order_by(Delivery.due_at, Delivery.id).limit(1)).first()) is None:
        return None
    webhook, delivery = found
    return webhook, delivery, max(delivery.due_at, webhook.resting_until)


def settle(tx: Transaction, seen: Webhook, tried: Delivery, outcome: Outcome) -> None:
    if (delivery := tx.session.get(Delivery, tried.id)) is None or delivery.webhook_id != seen.id:
        return
    webhook = tx.session.get_one(Webhook, seen.id)
    record(tx, seen, tried.event, outcome)
    if outcome.delivered:
        tx.session.delete(delivery)
    elif webhook.sealed_spec == seen.sealed_spec:  # or it was set again meanwhile, and is due at once
        webhook.resting_until, delivery.failures = tx.now + outcome.rest, delivery.failures + 1
        if pause := retries.pause_after(delivery.failures):
            delivery.due_at = tx.now + pause * tx.world.random.uniform(0.9, 1.1)
        else:
            target = delivery.event.target
            store.note(tx, webhook, f"Gave up on a message about the {target.kind} `{target.name}`. {outcome.message}")
            tx.session.delete(delivery)


def record(tx: Transaction, seen: Webhook, event: Event, outcome: Outcome) -> DeliveryResult:
    result = DeliveryResult(
        time=timestamp(tx.now), delivered=outcome.delivered, message=outcome.message, message_id=event.id
    )
    if (webhook := tx.session.get(Webhook, seen.id)) and webhook.sealed_spec == seen.sealed_spec:
        webhook.last_result = result
    return result


def _wants(webhook: Webhook, event: Event) -> bool:
    """A ledger that catches up tells nothing from before the webhook was made."""
    is_its_own = event.project == webhook.project and as_datetime(event.time) >= webhook.created_at
    return is_its_own and event.occasion in webhook.shown.occasions
