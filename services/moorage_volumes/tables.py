from datetime import datetime
from pathlib import Path

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.wire.backends import OWN_HOSTS
from moorage_chassis.db.columns import Proto, ProtoEnum, new_registry
from moorage_chassis.db.lifecycle import Lifecycle, Resource
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class Volume(Resource, Base):
    """Its id is the token of the request for its disk."""

    __tablename__ = "volumes"
    __table_args__ = (UniqueConstraint("project", "current_name"),)

    name: Mapped[str]
    current_name: Mapped[str | None]  # none once it is deleted, or has failed and been applied again
    status: Mapped[VolumeStatus.Enum.ValueType] = mapped_column(ProtoEnum(VolumeStatus.Enum), index=True)
    spec: Mapped[VolumeSpec] = mapped_column(Proto(VolumeSpec))
    backend: Mapped[str]
    region: Mapped[str]
    created_at: Mapped[datetime]
    user_name: Mapped[str]  # who applied it, and whose limits it counts against
    unused_since: Mapped[datetime | None]
    cleanup_at: Mapped[datetime | None]

    zone: Mapped[str] = mapped_column(default="")
    asked_at: Mapped[datetime | None]  # none while it is certain that no disk of Moorage's exists for it
    disk_id: Mapped[str] = mapped_column(default="")
    size: Mapped[int] = mapped_column(default=0)  # zero until its disk has been seen ready
    is_counted: Mapped[bool] = mapped_column(default=False)  # instances may have its price among the expenses

    # One host at a time is all that these columns can hold.
    attachment: Mapped[Attachment.Enum.ValueType] = mapped_column(ProtoEnum(Attachment.Enum))
    instance_id: Mapped[str] = mapped_column(default="")
    instance: Mapped[str] = mapped_column(default="")
    device: Mapped[str] = mapped_column(default="")
    force_at: Mapped[datetime | None]

    uses: Mapped[list["Use"]] = relationship(cascade="all, delete-orphan", lazy="joined", order_by="Use.sequence")

    @property
    def is_folder(self) -> bool:
        return self.backend in OWN_HOSTS


class Use(Base):
    __tablename__ = "uses"

    volume_id: Mapped[str] = mapped_column(ForeignKey(Volume.id), primary_key=True)
    attempt_id: Mapped[str] = mapped_column(primary_key=True)
    sequence: Mapped[int]
    run: Mapped[str]
    instance_id: Mapped[str]
    instance: Mapped[str]
    stop_duration: Mapped[Limit] = mapped_column(Proto(Limit))
    released: Mapped[bool]
    problem: Mapped[str]


VOLUMES = Lifecycle(
    VolumeStatus.Enum,
    initial=VolumeStatus.submitted,
    moves={
        VolumeStatus.submitted: {VolumeStatus.active, VolumeStatus.failed, VolumeStatus.terminating},
        VolumeStatus.active: {VolumeStatus.failed, VolumeStatus.terminating},
        VolumeStatus.failed: {VolumeStatus.terminating},
        VolumeStatus.terminating: {VolumeStatus.terminated},
    },
)

SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
