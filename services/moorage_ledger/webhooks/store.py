"""Every change to a webhook."""

from collections.abc import Sequence

from sqlalchemy import Select, delete, func, select, update
from sqlalchemy.orm import Session

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.ledger.v1 import webhooks_pb2 as pb
from moorage.errors import InvalidArgument, NotFound, ResourceExhausted, Violation
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_ledger import topics
from moorage_ledger.tables import Delivery, Webhook
from moorage_ledger.webhooks import targets

MAX_WEBHOOKS = 50
OCCASIONS: Sequence[Occasion.Enum.ValueType] = Occasion.Enum.values()[1:]


def webhooks_of(project: str) -> Select[Webhook]:
    return select(Webhook).where(Webhook.project == project)


def find(session: Session, project: str, name: str) -> Webhook:
    if webhook := session.scalar(webhooks_of(project).where(Webhook.name == name)):
        return webhook
    raise NotFound(f"There is no webhook `{name[:60]}` in the project `{project}`.", reason="WEBHOOK_NOT_FOUND")


def put(tx: Transaction, vault: Vault, project: str, change: pb.WebhookSpec) -> None:
    webhook = tx.session.scalar(webhooks_of(project).where(Webhook.name == change.name))
    spec = spec_of(webhook, vault) if webhook else pb.WebhookSpec(occasions=OCCASIONS)
    if webhook is None:
        webhook = _new(tx, project, change)
    elif change.url not in ("", spec.url):
        webhook.last_result = None
    spec.url, spec.secret = change.url or spec.url, change.secret or spec.secret
    spec.occasions[:] = sorted({*(change.occasions or spec.occasions)})
    webhook.sealed_spec, webhook.resting_until = vault.seal(spec.SerializeToString()), tx.now
    webhook.shown = pb.Webhook(name=change.name, origin=targets.origin_of(spec.url), occasions=spec.occasions)
    webhook.revision = tx.revision
    tx.session.add(webhook)
    tx.session.execute(update(Delivery).where(Delivery.webhook_id == webhook.id).values(due_at=tx.now, failures=0))
    told = ", ".join(map(Occasion.Enum.Name, spec.occasions))
    note(tx, webhook, f"Set to tell {webhook.shown.origin} of {told}" + ", with a new secret" * bool(change.secret))
    tx.wake(topics.WEBHOOKS)


def remove(tx: Transaction, project: str, name: str) -> None:
    webhook = find(tx.session, project, name)
    note(tx, webhook, "Removed")
    tx.session.execute(delete(Delivery).where(Delivery.webhook_id == webhook.id))
    tx.session.delete(webhook)
    tx.wake(topics.WEBHOOKS)


def spec_of(webhook: Webhook, vault: Vault) -> pb.WebhookSpec:
    return pb.WebhookSpec.FromString(vault.unseal(webhook.sealed_spec))


def message_of(session: Session, webhook: Webhook) -> pb.Webhook:
    message = pb.Webhook(pending=count_pending(session, webhook), last_result=webhook.last_result)
    message.MergeFrom(webhook.shown)
    return message


def count_pending(session: Session, webhook: Webhook) -> int:
    return session.execute(select(func.count()).where(Delivery.webhook_id == webhook.id)).scalar_one()


def note(tx: Transaction, webhook: Webhook, message: str) -> None:
    journal.note(tx, journal.Thing(webhook.project, "webhook", webhook.id, webhook.name), message)


def _new(tx: Transaction, project: str, spec: pb.WebhookSpec) -> Webhook:
    if missing := [field for field in ("url", "secret") if not getattr(spec, field)]:
        raise InvalidArgument.of_spec(*(Violation(field, "is required for a new webhook") for field in missing))
    if len(tx.session.scalars(webhooks_of(project)).all()) >= MAX_WEBHOOKS:
        raise ResourceExhausted(f"A project may have at most {MAX_WEBHOOKS} webhooks.")
    return Webhook(id=tx.world.new_id(), project=project, name=spec.name, created_at=tx.now)
