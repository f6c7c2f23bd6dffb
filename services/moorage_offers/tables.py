from datetime import datetime
from pathlib import Path

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.api.offers.v1.states_pb2 import Availability
from moorage_chassis.db.columns import Proto, ProtoEnum, new_registry
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class Backend(Base):
    __tablename__ = "backends"

    project: Mapped[str] = mapped_column(primary_key=True)
    type: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int]
    spec: Mapped[pb.BackendSpec] = mapped_column(Proto(pb.BackendSpec))  # without its credentials
    from_config: Mapped[bool]
    priced: Mapped[bool]  # false once it was removed
    listed: Mapped[bool]  # false once nothing holds it either. The row stays, so that watchers learn of it
    rents: Mapped[bool]
    problem: Mapped[str]

    # As of the last check that passed.
    sealed: Mapped[bytes | None]
    account: Mapped[str]
    regions: Mapped[str | None]  # with spaces between

    sealed_unchecked: Mapped[bytes | None]
    checked_at: Mapped[datetime | None]


class Hold(Base):
    """Something that exists on a backend, or may."""

    __tablename__ = "holds"

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]
    backend: Mapped[str]
    description: Mapped[str]
    lifted_at: Mapped[datetime | None] = mapped_column(index=True)


class Source(Base):
    """One provider's prices, for all projects."""

    __tablename__ = "sources"

    backend: Mapped[str] = mapped_column(primary_key=True)
    folder: Mapped[str]
    asked_at: Mapped[datetime]
    refresh_at: Mapped[datetime]
    tried_at: Mapped[datetime | None]
    problem: Mapped[str]
    version: Mapped[str]
    price_time: Mapped[datetime | None]
    snapshot_revision: Mapped[int]  # zero until there is a snapshot


class StoredSnapshot(Base):
    """Apart from its source, since SQLite writes a whole row to change any of it."""

    __tablename__ = "snapshots"

    backend: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[bytes]


class Mark(Base):
    """What a provider lately answered about a type of machine. Names are in lower case."""

    __tablename__ = "marks"

    project: Mapped[str] = mapped_column(primary_key=True)
    backend: Mapped[str] = mapped_column(primary_key=True)
    region: Mapped[str] = mapped_column(primary_key=True)
    zone: Mapped[str] = mapped_column(primary_key=True)
    instance_type: Mapped[str] = mapped_column(primary_key=True)
    spot: Mapped[bool] = mapped_column(primary_key=True)
    availability: Mapped[Availability.Enum.ValueType] = mapped_column(ProtoEnum(Availability.Enum))
    expires_at: Mapped[datetime]


SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
