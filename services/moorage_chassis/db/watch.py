"""The serving side of a watch: a snapshot, then changes by revision."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message
from sqlalchemy import Select, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from moorage.api.common.v1.watch_pb2 import WatchPosition
from moorage_chassis.db.database import Database
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.wakeups import SAFETY_NET

Item = TypeVar("Item")

MESSAGE_SIZE = 1 << 20
# For watchers that no job waits for: their work must not compete with the start that has woken them.
UNHURRIED = 0.25
# For a watch that every host holds, if a missed change delays no job or has another net.
WIDE_NET = 300.0
LOG_PAGE = 1000

ReadItems = Callable[[Session, int | None], Sequence[Item]]
"""Returns what changed after a revision or, given None, everything that is current."""

_STATE = select(ServiceState.__table__.c.generation, ServiceState.__table__.c.revision)


def read_changes(session: Session, cursor: str, read: ReadItems[Item]) -> tuple[Sequence[Item], WatchPosition]:
    generation, revision, seen = _locate(session, cursor)
    return read(session, seen), WatchPosition(snapshot=seen is None, cursor=f"{generation}:{revision}")


def is_resumable(session: Session, cursor: str) -> bool:
    return _locate(session, cursor)[2] is not None


def present_cursor(session: Session) -> str:
    return "{}:{}".format(*session.execute(_STATE).one())


async def watch(
    db: Database, topic: str, cursor: str, read: ReadItems[Item], linger: float = 0, net: float = SAFETY_NET
) -> AsyncIterator[tuple[Sequence[Item], WatchPosition]]:
    """Yields the items and position of each message. The first batch is sent even if it is empty."""
    first = True
    with db.wakeups.subscribe(topic) as alarm:
        while True:
            items, position = await db.read(partial(read_changes, cursor=cursor, read=read))
            if items or first or position.snapshot:
                *leading, last = _split(items)
                for part in leading:
                    yield part, WatchPosition(snapshot=position.snapshot)
                yield last, position
            cursor, first = position.cursor, False
            await alarm.wait(linger=linger, net=net)


async def watch_log(
    db: Database,
    topic: str,
    cursor: str,
    query: Select[*tuple[Any, ...]],
    revisions: InstrumentedAttribute[int],
    linger: float = 0,
) -> AsyncIterator[tuple[Sequence[Any], WatchPosition]]:
    """For rows that are only ever added. Each page is a batch, so that a long backlog is worked off in steps."""

    def read(session: Session) -> tuple[Sequence[Any], str, bool]:
        generation, revision, seen = _locate(session, cursor)
        new = revisions > (seen or 0)
        last = session.scalar(select(revisions).where(new).order_by(revisions).offset(LOG_PAGE).limit(1)) or revision
        return session.execute(query.where(new, revisions <= last)).all(), f"{generation}:{last}", last < revision

    first = True
    with db.wakeups.subscribe(topic) as alarm:
        while True:
            rows, cursor, has_more = await db.read(read)
            if rows or first:
                yield rows, WatchPosition(cursor=cursor)
            first = False
            if not has_more:
                await alarm.wait(linger=linger)


def _locate(session: Session, cursor: str) -> tuple[str, int, int | None]:
    """The generation, its revision, and the cursor's. That is None if the cursor is void."""
    generation, revision = session.connection().execute(_STATE).one()
    seen_generation, _, seen = cursor.partition(":")
    resumable = seen_generation == generation and seen.isdecimal() and len(seen) < 20 and int(seen) <= revision
    return generation, revision, int(seen) if resumable else None


def _split(items: Sequence[Item]) -> Iterator[list[Item]]:
    part: list[Item] = []
    size = 0
    for item in items:
        if size >= MESSAGE_SIZE:
            yield part
            part, size = [], 0
        part.append(item)
        size += item.ByteSize() if isinstance(item, Message) else len(str(item))
    yield part
