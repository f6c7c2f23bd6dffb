"""Delivers messages, with a loop for each webhook, so that a slow receiver holds up no other."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage_chassis.crew import Crew
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_ledger import topics
from moorage_ledger.tables import Webhook
from moorage_ledger.webhooks import outbox, posting, store
from moorage_ledger.webhooks.targets import Network


async def deliver(chassis: Chassis, allowed: Sequence[Network], term: Term) -> None:
    async def send_next(webhook_id: str) -> datetime | None:
        if (found := await chassis.db.read(partial(outbox.next_of, webhook_id=webhook_id))) is None:
            return None
        webhook, delivery, due = found
        if due <= chassis.world.now():
            outcome = await posting.post(store.spec_of(webhook, chassis.vault), delivery.event, allowed, chassis.world)
            await term.write(lambda tx: outbox.settle(tx, webhook, delivery, outcome))
        return due

    await Crew(chassis, "webhooks", _revisions, send_next).run(topics.WEBHOOKS)


def _revisions(session: Session) -> dict[str, int]:
    return dict(session.execute(select(Webhook.id, Webhook.revision)).all())
