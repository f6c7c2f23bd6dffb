"""Removes the tombstones of allocations, once no call that they guard against can still be on its way."""

from datetime import timedelta

from sqlalchemy import delete, select

from moorage_chassis import chores
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_instances.tables import Tombstone

LIFETIME = timedelta(days=30)
AT_ONCE = 1000


async def run(chassis: Chassis, term: Term) -> None:
    await chores.repeat(chassis, "retention", lambda: term.write(drop_tombstones))


def drop_tombstones(tx: Transaction) -> bool:
    """Returns whether there may be more."""
    expired = select(Tombstone.attempt_id).where(Tombstone.time < tx.now - LIFETIME).limit(AT_ONCE)
    dropping = delete(Tombstone).where(Tombstone.attempt_id.in_(expired))
    return tx.session.connection().execute(dropping).rowcount == AT_ONCE
