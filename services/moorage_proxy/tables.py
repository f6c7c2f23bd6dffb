from datetime import datetime
from pathlib import Path

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.api.proxy.v1.tunnels_pb2 import Target
from moorage_chassis.db.columns import Proto, new_registry
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class Dial(Base):
    """A tunnel that waits for its host. It is a row, so that the host's watch may be served by any replica."""

    __tablename__ = "dials"
    __table_args__ = (Index(None, "instance_id", "revision"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    instance_id: Mapped[str]
    attempt_id: Mapped[str]
    replica: Mapped[str]  # the address of the one that waits
    target: Mapped[Target] = mapped_column(Proto(Target))
    expires_at: Mapped[datetime] = mapped_column(index=True)
    revision: Mapped[int]


class Gateway(Base):
    __tablename__ = "gateways"
    __table_args__ = (UniqueConstraint("project", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]
    name: Mapped[str]
    domain: Mapped[str] = mapped_column(unique=True)
    submitted_domain: Mapped[str] = mapped_column(default="")  # before the admin policies
    is_default: Mapped[bool]
    spec: Mapped[GatewaySpec] = mapped_column(Proto(GatewaySpec))

    certificates: Mapped[list["Certificate"]] = relationship(
        cascade="all, delete-orphan", order_by="Certificate.hostname"
    )
    envoys: Mapped[list["InvitedEnvoy"]] = relationship(
        cascade="all, delete-orphan", order_by="InvitedEnvoy.created_at"
    )


class Certificate(Base):
    __tablename__ = "certificates"

    hostname: Mapped[str] = mapped_column(primary_key=True)
    gateway_id: Mapped[str] = mapped_column(ForeignKey(Gateway.id), index=True)
    chain: Mapped[str]
    sealed_key: Mapped[bytes | None]  # none until it is obtained
    expires_at: Mapped[datetime | None]
    due_at: Mapped[datetime]  # for renewal, or for the next try
    problem: Mapped[str]
    failures: Mapped[int]


class InvitedEnvoy(Base):
    __tablename__ = "envoys"

    id: Mapped[str] = mapped_column(primary_key=True)
    gateway_id: Mapped[str] = mapped_column(ForeignKey(Gateway.id), index=True)
    created_at: Mapped[datetime]


SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
