"""The merged events: adding them, and finding them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, delete, insert, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from moorage.api.common.v1.events_pb2 import Event, JournalEntry
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.errors import InvalidArgument, Violation
from moorage.wire.events import KINDS, WHOLES
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.journal import time_key
from moorage_chassis.rpc.requests import check_span
from moorage_ledger.tables import History

TOPIC = "history"
MAX_CHOICES = 100
IDS_AT_ONCE = 2000


def add(tx: Transaction, entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Returns those that are new. One that only carries a charge is left out."""
    told = [each for each in entries if each.event.message or each.event.status or each.event.occasion]
    if new := unknown(tx.session, History.id, told):
        tx.session.execute(insert(History).values(revision=tx.revision), [_row(entry.event) for entry in new])
        tx.wake(TOPIC)
    return new


def unknown(
    session: Session, column: InstrumentedAttribute[str], entries: Sequence[JournalEntry]
) -> list[JournalEntry]:
    """A service whose database was restored sends its journal from the start again."""
    known: set[str] = set()
    for start in range(0, len(entries), IDS_AT_ONCE):
        ids = [entry.event.id for entry in entries[start : start + IDS_AT_ONCE]]
        known.update(session.scalars(select(column).where(column.in_(ids))))
    return [entry for entry in entries if entry.event.id not in known]


def drop_before(tx: Transaction, time: datetime) -> bool:
    """Returns whether there may be more."""
    expired = select(History.id).where(History.id < time_key(int(time.timestamp() * 1e6))).limit(IDS_AT_ONCE)
    return tx.session.connection().execute(delete(History).where(History.id.in_(expired))).rowcount == IDS_AT_ONCE


def _row(event: Event) -> dict[str, Any]:
    target, within = event.target, event.within if event.HasField("within") else event.target
    return {
        "id": event.id,
        "project": event.project,
        "kind": target.kind,
        "actor": event.actor,
        "target_id": f"{target.kind}/{target.id}",
        "target_name": f"{target.kind}/{target.name}",
        "within_id": f"{within.kind}/{within.id}",
        "within_name": f"{within.kind}/{within.name}",
        "event": event,
    }


def matching(project: str, wanted: EventFilter, *, admin: bool) -> list[ColumnElement[bool]]:
    _check(wanted)
    conditions: list[ColumnElement[bool]] = [History.project.in_([project, ""] if admin else [project])]
    subjects = [
        *(column.in_(wanted.targets) for column in (History.target_id, History.target_name) if wanted.targets),
        *(column.in_(wanted.within) for column in (History.within_id, History.within_name) if wanted.within),
    ]
    if subjects:
        conditions.append(or_(*subjects))
    if wanted.kinds:
        conditions.append(History.kind.in_(wanted.kinds))
    if wanted.actors:
        conditions.append(History.actor.in_(wanted.actors))
    if wanted.HasField("start_time"):
        conditions.append(History.id >= time_key(wanted.start_time.ToMicroseconds()))
    if wanted.HasField("end_time"):
        conditions.append(History.id < time_key(wanted.end_time.ToMicroseconds()))
    return conditions


def _check(wanted: EventFilter) -> None:
    check_span(wanted, "filter.")
    for field in ("targets", "within", "kinds", "actors"):
        if len(getattr(wanted, field)) > MAX_CHOICES:
            raise InvalidArgument.of(Violation(f"filter.{field}", f"may have at most {MAX_CHOICES} entries"))
    if not set(wanted.kinds) <= set(KINDS):
        raise InvalidArgument.of(Violation("filter.kinds", f"must be among {', '.join(KINDS)}"))
    for field, kinds in (("targets", KINDS), ("within", WHOLES)):
        for kind, _, name in (entry.partition("/") for entry in getattr(wanted, field)):
            if kind not in kinds or not name:
                phrase = f"must be `KIND/NAME` or `KIND/ID`, where KIND is one of {', '.join(kinds)}"
                raise InvalidArgument.of(Violation(f"filter.{field}", phrase))
