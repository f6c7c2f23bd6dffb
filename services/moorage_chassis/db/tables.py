"""The tables that the chassis keeps in every service's schema."""

from datetime import datetime

from sqlalchemy import Index, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from moorage.api.common.v1.events_pb2 import JournalEntry
from moorage_chassis.db.columns import Proto, Serial, new_registry


class Base(DeclarativeBase):
    registry = new_registry()


class ServiceState(Base):
    """A single row. Every write updates it first, which puts all writes in one order."""

    __tablename__ = "service_state"

    generation: Mapped[str] = mapped_column(primary_key=True)  # a cursor of another generation is void
    revision: Mapped[int] = mapped_column(default=0)
    epoch: Mapped[int] = mapped_column(default=0)
    leader: Mapped[str] = mapped_column(default="")
    lease_until: Mapped[datetime | None]
    key_id: Mapped[str] = mapped_column(default="")  # of the last rotation's encryption key
    backup_time: Mapped[datetime | None]  # of the backup that it was last restored from


def backup_time(session: Session) -> datetime | None:
    """If it is set, the world may hold things from after that time which no record tells of."""
    return session.scalar(select(ServiceState.backup_time))


class Event(Base):
    """A move of one resource from one status to another, something that a user did, or a change in what it costs."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "resource_id", "id"),)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    revision: Mapped[int] = mapped_column(index=True)
    resource_id: Mapped[str]
    is_move: Mapped[bool]
    entry: Mapped[JournalEntry] = mapped_column(Proto(JournalEntry))


class Receipt(Base):
    """What a request with an id did."""

    __tablename__ = "receipts"

    caller_id: Mapped[str] = mapped_column(primary_key=True)
    request_id: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[bytes]
    resource_id: Mapped[str]
    time: Mapped[datetime]


class Bookmark(Base):
    """How far this service has acted on another's watch."""

    __tablename__ = "bookmarks"

    watch: Mapped[str] = mapped_column(primary_key=True)
    cursor: Mapped[str]
