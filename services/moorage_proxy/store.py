"""Queries and changes on dials."""

from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.proxy.v1 import agent_pb2 as pb
from moorage_chassis.db.database import Transaction
from moorage_proxy import topics
from moorage_proxy.tables import Dial

DIAL_TIMEOUT = timedelta(seconds=30)


def add_dial(tx: Transaction, instance_id: str, dial: pb.Dial, replica: str) -> None:
    tx.session.execute(delete(Dial).where(Dial.expires_at < tx.now))
    tx.session.add(
        Dial(
            id=dial.id,
            instance_id=instance_id,
            attempt_id=dial.attempt_id,
            replica=replica,
            target=dial.target,
            expires_at=tx.now + DIAL_TIMEOUT,
            revision=tx.revision,
        )
    )
    tx.wake(topics.of_dials(instance_id))


def dials_for(session: Session, instance_id: str, after: int | None, now: datetime) -> list[pb.Dial]:
    query = select(Dial).where(Dial.instance_id == instance_id, Dial.revision > (after or 0), Dial.expires_at > now)
    return [pb.Dial(id=row.id, attempt_id=row.attempt_id, target=row.target) for row in session.scalars(query)]


def replica_of(session: Session, dial_id: str) -> str:
    return session.scalar(select(Dial.replica).where(Dial.id == dial_id)) or ""
