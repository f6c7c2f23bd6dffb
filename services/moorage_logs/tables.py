from datetime import datetime
from pathlib import Path

from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from moorage_chassis.db.columns import new_registry
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class Log(Base):
    """One attempt's output."""

    __tablename__ = "logs"

    attempt_id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(index=True)
    instance_id: Mapped[str]
    quota: Mapped[int]
    size: Mapped[int]
    packed_size: Mapped[int]  # the segments up to here will not be merged again
    loose_segments: Mapped[int] = mapped_column(index=True)
    resume_point: Mapped[bytes] = mapped_column(default=b"")
    # Its job had not ended before then. None once its blobs are gone.
    aging_since: Mapped[datetime | None] = mapped_column(index=True)
    expired_at: Mapped[datetime | None]


class Segment(Base):
    """A blob that holds one `LogChunk`. A log's segments follow each other without a gap."""

    __tablename__ = "segments"

    attempt_id: Mapped[str] = mapped_column(ForeignKey(Log.attempt_id), primary_key=True)
    stop: Mapped[int] = mapped_column(primary_key=True)
    start: Mapped[int]
    key: Mapped[str]
    newlines: Mapped[int]
    last_time_ns: Mapped[int]


SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
