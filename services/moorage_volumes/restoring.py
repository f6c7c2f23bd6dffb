"""Restored records are old: a volume that they call unused may have been used since."""

from moorage_chassis.db.database import Transaction
from moorage_volumes import store
from moorage_volumes.tables import Volume


def after_restore(tx: Transaction) -> None:
    """Each `auto_cleanup_duration` starts again."""
    for volume in tx.session.scalars(store.ALL.where(Volume.cleanup_at.is_not(None))).unique():
        volume.unused_since, volume.cleanup_at = tx.now, tx.now + volume.spec.auto_cleanup_duration.ToTimedelta()
