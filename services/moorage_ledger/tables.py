from datetime import datetime
from pathlib import Path

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.ledger.v1 import webhooks_pb2
from moorage.api.ledger.v1.limits_pb2 import LimitSpec
from moorage_chassis.db.columns import Proto, Serial, new_registry
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class History(Base):
    """An event of any service."""

    __tablename__ = "history"

    id: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int] = mapped_column(index=True)
    project: Mapped[str]
    kind: Mapped[str]
    actor: Mapped[str]
    # These four are `KIND/ID` or `KIND/NAME`, as in a filter.
    target_id: Mapped[str] = mapped_column(index=True)
    target_name: Mapped[str] = mapped_column(index=True)
    within_id: Mapped[str] = mapped_column(index=True)
    within_name: Mapped[str] = mapped_column(index=True)
    event: Mapped[Event] = mapped_column(Proto(Event))


class Charged(Base):
    """An event whose charge has been taken. It outlasts the event, which a restored journal may send again."""

    __tablename__ = "charged"

    event_id: Mapped[str] = mapped_column(primary_key=True)


class Tenure(Base):
    """A time in which a host or a volume had one price."""

    __tablename__ = "tenures"
    __table_args__ = (Index(None, "project", "ended_at"),)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    project: Mapped[str]
    resource_id: Mapped[str] = mapped_column(index=True)
    volume: Mapped[str]  # its name. Empty for a host
    fleet: Mapped[str]
    backend: Mapped[str]
    user_name: Mapped[str]  # for whom it was rented
    price: Mapped[float]
    gpus: Mapped[int]
    began_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]


class Holding(Base):
    """A time in which a job had a share of a host."""

    __tablename__ = "holdings"
    __table_args__ = (Index(None, "project", "ended_at"),)

    attempt_id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]
    instance_id: Mapped[str]
    run_id: Mapped[str] = mapped_column(index=True)
    run: Mapped[str]
    user_name: Mapped[str]
    share: Mapped[float]
    gpus: Mapped[int]
    began_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]


class IdleTime(Base):
    """For how long a job's GPUs were idle in one hour, as one host has reported it."""

    __tablename__ = "idle_times"

    attempt_id: Mapped[str] = mapped_column(primary_key=True)
    instance_id: Mapped[str] = mapped_column(primary_key=True)
    hour: Mapped[datetime] = mapped_column(primary_key=True)
    gpu_seconds: Mapped[float]


class Limit(Base):
    __tablename__ = "limits"

    project: Mapped[str] = mapped_column(primary_key=True)
    user_name: Mapped[str] = mapped_column(primary_key=True)  # empty for the project's own
    spec: Mapped[LimitSpec] = mapped_column(Proto(LimitSpec))
    revision: Mapped[int] = mapped_column(default=0)  # of the last change in what it allows
    spent_at: Mapped[datetime | None]
    told_percent: Mapped[int]  # the highest threshold that has had its event
    told_for: Mapped[datetime | None]  # in the month that began then


class Handover(Base):
    """How far a service is with the changes to limits, in revisions."""

    __tablename__ = "handovers"

    service: Mapped[str] = mapped_column(primary_key=True)
    wanted: Mapped[int]
    confirmed: Mapped[int] = mapped_column(default=0)


class Webhook(Base):
    __tablename__ = "webhooks"
    __table_args__ = (UniqueConstraint("project", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]
    name: Mapped[str]
    created_at: Mapped[datetime]
    revision: Mapped[int]  # of the last change that may have made a message due
    sealed_spec: Mapped[bytes]
    shown: Mapped[webhooks_pb2.Webhook] = mapped_column(Proto(webhooks_pb2.Webhook))  # what of that is no secret
    resting_until: Mapped[datetime]
    last_result: Mapped[webhooks_pb2.DeliveryResult | None] = mapped_column(Proto(webhooks_pb2.DeliveryResult))


class Delivery(Base):
    """An event that a webhook is still to be told of."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "webhook_id", "due_at", "id"),)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    webhook_id: Mapped[str] = mapped_column(ForeignKey(Webhook.id))
    event: Mapped[Event] = mapped_column(Proto(Event))
    failures: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime]


SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
