"""Each service's own events. They are written with the change that they tell of, and the ledger reads them."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from sqlalchemy import ColumnElement, delete, false, select, update
from sqlalchemy.orm import Session

from moorage.api.common.v1 import events_pb2 as pb
from moorage.api.common.v1.states_pb2 import Occasion
from moorage.wire.times import timestamp
from moorage_chassis.db import receipts
from moorage_chassis.db.database import Database, Transaction
from moorage_chassis.db.tables import Event
from moorage_chassis.db.watch import UNHURRIED, read_changes, watch_log

TOPIC = "journal"
TRIMS_AT_ONCE = 1000
SET_ASIDE = 0
"""The revision of an expired event that its own service still needs. No watch sends it again."""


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
    tx.events.append({"revision": tx.revision, "resource_id": event.target.id, "is_move": bool(status), "entry": entry})
    tx.wake(TOPIC)


def moves_of(session: Session, resource_id: str, limit: int) -> list[pb.Event]:
    """The latest, oldest first."""
    query = select(Event.entry).where(Event.resource_id == resource_id, Event.is_move)
    return [entry.event for entry in session.scalars(query.order_by(Event.id.desc()).limit(limit))][::-1]


def drop_set_aside(tx: Transaction, resource_ids: Collection[str]) -> None:
    tx.session.execute(delete(Event).where(Event.resource_id.in_(resource_ids), Event.revision == SET_ASIDE))


class JournalApi:
    def __init__(self, db: Database, service: str, needed: ColumnElement[bool] | None = None) -> None:
        """`needed` picks the events that the service itself reads."""
        self._db = db
        self._service = service
        self._needed = false() if needed is None else needed

    async def watch_journal(
        self, request: pb.WatchJournalRequest, caller: object
    ) -> AsyncIterator[pb.WatchJournalResponse]:
        query = select(Event.id, Event.entry).order_by(Event.id)
        async for rows, position in watch_log(self._db, TOPIC, request.cursor, query, Event.revision, UNHURRIED):
            for number, entry in rows:
                entry.event.id = f"{time_key(entry.event.time.ToMicroseconds())}-{self._service}-{number:010x}"
            yield pb.WatchJournalResponse(items=[entry for _, entry in rows], position=position)

    async def trim_journal(self, request: pb.TrimJournalRequest, caller: object) -> pb.TrimJournalResponse:
        def expired(session: Session, taken: int | None) -> list[int]:
            if taken is None or not request.HasField("keep_time"):
                return []
            query = select(Event.id, Event.entry).where(Event.revision > SET_ASIDE, Event.revision <= taken)
            oldest = session.execute(query.order_by(Event.revision).limit(TRIMS_AT_ONCE))
            keep_ns = request.keep_time.ToNanoseconds()
            return [number for number, entry in oldest if entry.event.time.ToNanoseconds() < keep_ns]

        def drop(tx: Transaction) -> None:
            plain = {"synchronize_session": False}
            setting_aside = update(Event).where(Event.id.in_(ids), self._needed).values(revision=SET_ASIDE)
            tx.session.execute(setting_aside, execution_options=plain)
            tx.session.execute(delete(Event).where(Event.id.in_(ids), ~self._needed), execution_options=plain)

        ids, _ = await self._db.read(partial(read_changes, cursor=request.cursor, read=expired))
        if ids:
            await self._db.write(drop)
        has_more_receipts = await self._db.write(receipts.drop_expired)
        return pb.TrimJournalResponse(more=has_more_receipts or len(ids) > TRIMS_AT_ONCE // 2)


def time_key(microseconds: int) -> str:
    """How the ids of that moment's events start."""
    return f"{microseconds:018}"
