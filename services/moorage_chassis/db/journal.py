"""Each service's own events. They are written with the change that they tell of, and the ledger reads them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1 import events_pb2 as pb
from moorage.api.common.v1.states_pb2 import Occasion
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Database, Transaction
from moorage_chassis.db.tables import Event
from moorage_chassis.db.watch import UNHURRIED, watch_log

TOPIC = "journal"


class Target(Protocol):
    @property
    def project(self) -> str: ...

    @property
    def subject(self) -> pb.Subject: ...

    @property
    def within(self) -> pb.Subject | None: ...


@dataclass(frozen=True)
class Thing:
    """A target without a lifecycle."""

    project: str
    kind: str
    id: str
    name: str
    within = None

    @property
    def subject(self) -> pb.Subject:
        return pb.Subject(kind=self.kind, id=self.id, name=self.name)


def note(
    tx: Transaction,
    target: Target,
    message: str,
    *,
    status: str = "",
    charge: pb.Charge | None = None,
    occasion: Occasion.Enum.ValueType = Occasion.unspecified,
) -> None:
    event = pb.Event(
        time=timestamp(tx.now),
        project=target.project,
        target=target.subject,
        within=target.within,
        status=status,
        message=message,
        actor=tx.actor,
        occasion=occasion,
    )
    entry = pb.JournalEntry(event=event, charge=charge)
    tx.session.add(Event(revision=tx.revision, resource_id=event.target.id, is_move=bool(status), entry=entry))
    tx.wake(TOPIC)


def moves_of(session: Session, resource_id: str, limit: int) -> list[pb.Event]:
    """The latest, oldest first."""
    query = select(Event.entry).where(Event.resource_id == resource_id, Event.is_move)
    return [entry.event for entry in session.scalars(query.order_by(Event.id.desc()).limit(limit))][::-1]


class JournalApi:
    def __init__(self, db: Database, service: str) -> None:
        self._db = db
        self._service = service

    async def watch_journal(
        self, request: pb.WatchJournalRequest, caller: object
    ) -> AsyncIterator[pb.WatchJournalResponse]:
        query = select(Event.id, Event.entry).order_by(Event.id)
        async for rows, position in watch_log(self._db, TOPIC, request.cursor, query, Event.revision, UNHURRIED):
            for number, entry in rows:
                entry.event.id = f"{time_key(entry.event.time.ToMicroseconds())}-{self._service}-{number:010x}"
            yield pb.WatchJournalResponse(items=[entry for _, entry in rows], position=position)


def time_key(microseconds: int) -> str:
    """How the ids of that moment's events start."""
    return f"{microseconds:018}"
