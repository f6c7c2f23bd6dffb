from datetime import datetime
from pathlib import Path

from sqlalchemy import Index
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from moorage.api.metrics.v1.agent_pb2 import Frame, Relay
from moorage_chassis.db.columns import Proto, Serial, new_registry
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class _Framed:
    """A row holds all of a host's jobs, so that a push adds one row, and at the table's end."""

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    instance_id: Mapped[str]
    time: Mapped[datetime]
    frame: Mapped[Frame] = mapped_column(Proto(Frame))


class Recent(_Framed, Base):
    __tablename__ = "recent"
    __table_args__ = (Index(None, "instance_id", "time"),)

    received_at: Mapped[datetime] = mapped_column(index=True)
    revision: Mapped[int] = mapped_column(index=True)
    has_idleness: Mapped[bool]


class Summary(_Framed, Base):
    """Its time is that of the last frame in it."""

    __tablename__ = "summaries"
    __table_args__ = (Index(None, "instance_id", "time"), Index(None, "time"))


class Latest(Base):
    """Each host's last frame."""

    __tablename__ = "latest"

    instance_id: Mapped[str] = mapped_column(primary_key=True)
    boot_id: Mapped[str]
    time: Mapped[datetime]
    frame: Mapped[Frame] = mapped_column(Proto(Frame))


class Relayed(Base):
    __tablename__ = "relayed"

    instance_id: Mapped[str] = mapped_column(primary_key=True)
    time: Mapped[datetime]
    relay: Mapped[Relay] = mapped_column(Proto(Relay))


SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
