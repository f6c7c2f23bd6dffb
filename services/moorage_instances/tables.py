from datetime import datetime
from enum import StrEnum
from pathlib import Path

from sqlalchemy import ForeignKey, Index, String, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.common.v1.events_pb2 import Charge, Subject
from moorage.api.instances.v1.fleets_pb2 import Hardware, Setup
from moorage.api.instances.v1.renting_pb2 import OrderSpec, Rental, Trail
from moorage.api.instances.v1.spec_pb2 import FleetSpec, SshHost
from moorage.api.instances.v1.states_pb2 import Contact, FleetStatus, InstanceStatus, OrderStatus
from moorage_chassis.db.columns import Proto, ProtoEnum, new_registry
from moorage_chassis.db.lifecycle import Lifecycle, Resource
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class Fleet(Resource, Base):
    __tablename__ = "fleets"
    __table_args__ = (UniqueConstraint("project", "current_name"),)

    name: Mapped[str]
    current_name: Mapped[str | None]  # none once it is deleted
    status: Mapped[FleetStatus.Enum.ValueType] = mapped_column(ProtoEnum(FleetStatus.Enum))
    spec: Mapped[FleetSpec] = mapped_column(Proto(FleetSpec))  # without its hosts, which are the instances'
    sealed_env: Mapped[bytes | None]

    rents: Mapped[bool] = mapped_column(default=False)
    grows: Mapped[bool] = mapped_column(default=False)  # it rents, and was not made for a run
    goal: Mapped[int] = mapped_column(default=0)  # its `target`, until that is reached or given up
    goal_until: Mapped[datetime | None]
    failures: Mapped[int] = mapped_column(default=0)
    refill_at: Mapped[datetime | None]
    problem: Mapped[str] = mapped_column(default="")
    applied_by: Mapped[str] = mapped_column(default="")  # what it rents by itself counts against this user's limits


class Instance(Resource, Base):
    __tablename__ = "instances"
    __table_args__ = (UniqueConstraint("project", "current_name"),)

    name: Mapped[str]
    current_name: Mapped[str | None]  # none once it has left its fleet
    number: Mapped[int]
    fleet_id: Mapped[str] = mapped_column(ForeignKey(Fleet.id), index=True)
    status: Mapped[InstanceStatus.Enum.ValueType] = mapped_column(ProtoEnum(InstanceStatus.Enum))
    backend: Mapped[str]
    hostname: Mapped[str]
    blocks: Mapped[int]  # 0: chosen from its hardware
    held_blocks: Mapped[int]  # how it was divided when its holdings began
    drained: Mapped[bool]
    caution: Mapped[str] = mapped_column(default="")  # why it is left alone after a restore

    ssh: Mapped[SshHost | None] = mapped_column(Proto(SshHost))  # without its keys
    sealed_ssh: Mapped[bytes | None]
    ssh_revision: Mapped[int]  # moves when setting it up is worth another try at once
    problem: Mapped[str]
    setup: Mapped[Setup | None] = mapped_column(Proto(Setup))  # none while nothing has been put on the host

    contact: Mapped[Contact.Enum.ValueType] = mapped_column(ProtoEnum(Contact.Enum))
    hardware: Mapped[Hardware | None] = mapped_column(Proto(Hardware))
    seen_at: Mapped[datetime | None]
    removal_at: Mapped[datetime | None]
    forced: Mapped[bool]
    order_id: Mapped[str | None] = mapped_column(index=True)  # the order that it is kept for
    created_at: Mapped[datetime]
    charge: Mapped[Charge | None] = mapped_column(Proto(Charge))  # the last that the ledger was told, without its time

    fleet: Mapped[Fleet] = relationship(lazy="joined", innerjoin=True)
    # Not joined, or the hardware would be parsed once for each block and GPU in use.
    holdings: Mapped[list["Holding"]] = relationship(cascade="all, delete-orphan", lazy="selectin")
    machine: Mapped["Machine | None"] = relationship(lazy="joined")

    @property
    def rented(self) -> "Machine":
        assert self.machine is not None
        return self.machine

    @property
    def price(self) -> float:
        if self.machine:
            return self.machine.rental.offer.price
        return self.ssh.price if self.ssh and self.ssh.HasField("price") else self.fleet.spec.price

    @property
    def within(self) -> Subject:
        return self.fleet.subject


class Phase(StrEnum):
    ASKING = "asking"
    """If it has been asked for, it may exist."""
    MADE = "made"
    GONE = "gone"
    """It never was, or its provider has confirmed its end."""


class Machine(Base):
    """One request to a provider, for one offer in one zone. Its id is its instance's, and the request's token."""

    __tablename__ = "machines"

    id: Mapped[str] = mapped_column(ForeignKey(Instance.id), primary_key=True)
    rental: Mapped[Rental] = mapped_column(Proto(Rental))
    region: Mapped[str]
    group: Mapped[str] = mapped_column("placement_group", index=True)
    rented_by: Mapped[str] = mapped_column(index=True)  # its order
    user_name: Mapped[str]  # whose limits it counts against
    deadline: Mapped[datetime]

    phase: Mapped[str] = mapped_column(String, default=Phase.ASKING)
    asks: Mapped[int] = mapped_column(default=0)
    asked_at: Mapped[datetime | None]
    machine_id: Mapped[str] = mapped_column(default="")
    private_ip: Mapped[str] = mapped_column(default="")
    problem: Mapped[str] = mapped_column(default="")
    equipped: Mapped[bool] = mapped_column(default=False)  # an address may have been made for it
    joined: Mapped[bool] = mapped_column(default=False)
    idle_since: Mapped[datetime | None]
    owes: Mapped[bool] = mapped_column(default=False)  # it may hold a result or output that the server lacks
    asleep: Mapped[bool] = mapped_column(default=False)
    woken: Mapped[bool] = mapped_column(default=False)  # it was started again, and has not reported since
    interrupted: Mapped[bool] = mapped_column(default=False)
    suspect: Mapped[bool] = mapped_column(default=False)  # a sweep did not find it

    @property
    def is_bespoke(self) -> bool:
        """It was made for one job, and has neither an agent of its own nor SSH."""
        return self.rental.HasField("workload")


class Order(Resource, Base):
    __tablename__ = "orders"
    __table_args__ = (Index(None, "status"), Index(None, "fleet_id", "sequence"), Index(None, "released"))

    name: Mapped[str]  # of the run or fleet that has placed it
    status: Mapped[OrderStatus.Enum.ValueType] = mapped_column(ProtoEnum(OrderStatus.Enum))
    spec: Mapped[OrderSpec] = mapped_column(Proto(OrderSpec))
    trail: Mapped[Trail] = mapped_column(Proto(Trail))
    sequence: Mapped[int]
    moved_at: Mapped[datetime]
    for_fleet: Mapped[bool]  # a fleet placed it, and no run
    released: Mapped[bool]
    fleet_id: Mapped[str | None] = mapped_column(ForeignKey(Fleet.id))
    to_rent: Mapped[int]

    @property
    def within(self) -> Subject:
        kind, own_id = ("fleet", self.fleet_id) if self.for_fleet else ("run", self.spec.run_id)
        return Subject(kind=kind, id=own_id or "", name=self.name)


class Ceiling(Base):
    """What the ledger last said that a project, or a user in it, may have."""

    __tablename__ = "ceilings"

    project: Mapped[str] = mapped_column(primary_key=True)
    user_name: Mapped[str] = mapped_column(primary_key=True)
    allowance: Mapped[Allowance] = mapped_column(Proto(Allowance))


class Expense(Base):
    """A volume's disk. It is counted here, so that one transaction sees all that shares a quota."""

    __tablename__ = "expenses"

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(index=True)
    user_name: Mapped[str]
    price: Mapped[float]  # zero once it has ended


class HostKey(Base):
    """The key that a machine showed on first use."""

    __tablename__ = "host_keys"

    fleet_id: Mapped[str] = mapped_column(ForeignKey(Fleet.id), primary_key=True)
    place: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    algorithm: Mapped[str]
    offered: Mapped[str]  # the fingerprint of another key that it has shown since


class Invitation(Base):
    __tablename__ = "invitations"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[bytes] = mapped_column(unique=True)
    fleet_id: Mapped[str] = mapped_column(ForeignKey(Fleet.id))
    expires_at: Mapped[datetime]
    spent: Mapped[bool]


class Holding(Base):
    """One block or GPU that an attempt owns. The primary key gives it one owner."""

    __tablename__ = "holdings"

    instance_id: Mapped[str] = mapped_column(ForeignKey(Instance.id), primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    unit: Mapped[str] = mapped_column(primary_key=True)  # a block's number or a GPU's id
    attempt_id: Mapped[str] = mapped_column(index=True)


class Tombstone(Base):
    """An attempt that was released, so that an allocation that arrives late cannot undo the release."""

    __tablename__ = "tombstones"

    attempt_id: Mapped[str] = mapped_column(primary_key=True)
    time: Mapped[datetime]


INSTANCES = Lifecycle(
    InstanceStatus.Enum,
    initial=InstanceStatus.pending,
    moves={
        InstanceStatus.pending: {InstanceStatus.provisioning, InstanceStatus.idle, InstanceStatus.terminating},
        InstanceStatus.provisioning: {InstanceStatus.idle, InstanceStatus.terminating},
        InstanceStatus.idle: {InstanceStatus.busy, InstanceStatus.terminating},
        InstanceStatus.busy: {InstanceStatus.idle, InstanceStatus.terminating},
        InstanceStatus.terminating: {InstanceStatus.busy, InstanceStatus.terminated},
    },
)

FLEETS = Lifecycle(
    FleetStatus.Enum,
    initial=FleetStatus.active,
    moves={
        FleetStatus.active: {FleetStatus.terminating},
        FleetStatus.terminating: {FleetStatus.active, FleetStatus.terminated},
    },
)

ORDERS = Lifecycle(
    OrderStatus.Enum,
    initial=OrderStatus.submitted,
    moves={
        OrderStatus.submitted: {OrderStatus.waiting, OrderStatus.renting, OrderStatus.failed},
        OrderStatus.waiting: {OrderStatus.waiting, OrderStatus.renting, OrderStatus.failed},
        OrderStatus.renting: {OrderStatus.submitted, OrderStatus.waiting, OrderStatus.ready, OrderStatus.failed},
    },
)

SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
