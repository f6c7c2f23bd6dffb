"""Restored records are old: a host that they call idle may be running a job."""

from sqlalchemy import update

from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_instances import store, topics
from moorage_instances.tables import Instance, Machine, Phase

UNHEARD = "It has not told what it runs since the server was restored, so it takes no job and is not removed"


def after_restore(tx: Transaction) -> None:
    tx.session.execute(update(Instance).where(Instance.current_name.is_not(None)).values(caution=UNHEARD))
    tx.session.execute(update(Machine).where(Machine.phase != Phase.GONE).values(owes=True))


def set_caution(tx: Transaction, instance: Instance, caution: str) -> None:
    if instance.caution not in ("", caution):
        instance.caution = caution
        journal.note(tx, instance, caution or "It has no job that the server does not know")
        store.publish(tx, instance, topics.MEMBERSHIP, topics.REMOVALS)
