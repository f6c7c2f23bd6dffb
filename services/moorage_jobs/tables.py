from array import array
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from moorage.api.common.v1.allowance_pb2 import SetAllowancesRequest
from moorage.api.common.v1.events_pb2 import Subject
from moorage.api.jobs.v1.agent_pb2 import Health
from moorage.api.jobs.v1.internal_pb2 import Preparations, ServiceRecord
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus, RunReason, RunStatus
from moorage.api.jobs.v1.strangers_pb2 import Stranger as StrangerMessage
from moorage_chassis.db.columns import Proto, ProtoEnum, new_registry
from moorage_chassis.db.lifecycle import Lifecycle, Resource
from moorage_chassis.db.migrate import Schema

PARKED = datetime(9000, 1, 1, tzinfo=UTC)
"""The `not_before` of an attempt that waits for a user or for other runs."""


class Base(DeclarativeBase):
    registry = new_registry()


class Run(Resource, Base):
    __tablename__ = "runs"
    __table_args__ = (
        UniqueConstraint("project", "current_name"),
        Index(None, "project", "sequence"),
        Index(None, "project", "active", "sequence"),
        Index(None, "parent_id", "replica_num"),
        Index(None, "parent_id", "active"),
        Index(None, "deleted", "purge_at"),
    )

    name: Mapped[str]
    current_name: Mapped[str | None]  # none once a later run has taken the name
    sequence: Mapped[int]  # the order of submission
    user_id: Mapped[str]
    user_name: Mapped[str]
    nodes: Mapped[int]
    status: Mapped[RunStatus.Enum.ValueType] = mapped_column(ProtoEnum(RunStatus.Enum))
    reason: Mapped[RunReason.Enum.ValueType] = mapped_column(ProtoEnum(RunReason.Enum))
    active: Mapped[bool]
    deleted: Mapped[bool]  # the row stays, emptied, so that watchers learn of it
    purge_at: Mapped[datetime | None]  # until then
    spec: Mapped[RunSpec] = mapped_column(Proto(RunSpec))
    sealed_secrets: Mapped[bytes | None]
    sealed_submission: Mapped[bytes | None]  # the spec before the admin policies. Without one, they changed nothing
    fingerprint: Mapped[bytes]
    submitted_at: Mapped[datetime]
    finished_at: Mapped[datetime | None]
    failing_since: Mapped[datetime | None]
    failures: Mapped[int]
    is_service: Mapped[bool] = mapped_column(default=False)  # it then has replicas, and no attempts
    is_sweep: Mapped[bool] = mapped_column(default=False)  # it then has members, and no attempts
    is_member: Mapped[bool] = mapped_column(default=False)
    parent_id: Mapped[str | None]  # a replica's service, or a member's sweep
    replica_num: Mapped[int] = mapped_column(default=0)  # or a member's index
    axes: Mapped[str] = mapped_column(default="")  # the names of a member's values, with spaces between
    type: Mapped[str]  # as in its file
    retries: Mapped[int] = mapped_column(default=0)
    held_by: Mapped[str] = mapped_column(default="")
    awaits: Mapped[str] = mapped_column(default="")  # the runs that have yet to end, in plain words
    next_start_at: Mapped[datetime | None]  # by its schedule
    last_outcome: Mapped[RunStatus.Enum.ValueType | None] = mapped_column(ProtoEnum(RunStatus.Enum))  # of its times
    spent: Mapped[float] = mapped_column(default=0)  # by the attempts that have ended, towards its `max_cost`
    warning: Mapped[str] = mapped_column(default="")

    @property
    def is_replica(self) -> bool:
        return bool(self.parent_id) and not self.is_member

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.replica_num}" if self.is_member else self.name

    @property
    def subject(self) -> Subject:
        if self.is_member:
            return Subject(kind="member", id=self.id, name=self.full_name)
        if self.parent_id:
            return Subject(kind="replica", id=self.id, name=f"{self.name}-{self.replica_num}")
        return super().subject

    @property
    def within(self) -> Subject | None:
        return Subject(kind="run", id=self.parent_id, name=self.name) if self.parent_id else None


class Attempt(Resource, Base):
    __tablename__ = "attempts"
    __table_args__ = (
        UniqueConstraint("run_id", "number", "job_num"),
        Index(None, "instance_id", "assignment_revision"),
        Index(None, "status", "project", "priority", "sequence"),
    )

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id))
    number: Mapped[int]  # the nodes of a run are tried together, so their attempts share it
    job_num: Mapped[int]
    latest: Mapped[bool]
    status: Mapped[AttemptStatus.Enum.ValueType] = mapped_column(ProtoEnum(AttemptStatus.Enum))
    reason: Mapped[AttemptReason.Enum.ValueType] = mapped_column(ProtoEnum(AttemptReason.Enum))

    # All that the scheduler reads, so that it need not open the run.
    shape: Mapped[bytes]
    priority: Mapped[int]
    sequence: Mapped[int]
    not_before: Mapped[datetime | None]
    give_up_at: Mapped[datetime]  # until then it may wait although no host can fit it
    has_volumes: Mapped[bool]
    preemptible: Mapped[bool]
    longest: Mapped[float | None]  # its `max_duration` and `stop_grace`, in seconds
    gpus: Mapped[int] = mapped_column(default=0)  # that it holds
    price: Mapped[float] = mapped_column(default=0)  # of its share of its host
    passed: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # users who may take the room back
    heir_id: Mapped[str | None]  # the attempt that it was preempted for
    stop_at: Mapped[datetime | None]  # when its run will have cost its `max_cost`
    # Node 0 has these for its run.
    rent_round: Mapped[int] = mapped_column(default=0)
    rent_after: Mapped[datetime | None]
    rent_problem: Mapped[str] = mapped_column(default="")

    preparations: Mapped[Preparations] = mapped_column(Proto(Preparations))
    queued_at: Mapped[datetime]  # after any pause
    renting_since: Mapped[datetime | None]
    placed_at: Mapped[datetime | None]
    instance_id: Mapped[str | None]
    placement: Mapped[Placement | None] = mapped_column(Proto(Placement))
    sealed_host_env: Mapped[bytes | None]
    assignment_revision: Mapped[int | None]  # none until its agent is told, and moves only when it has more to learn
    submitted_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    closed_at: Mapped[datetime | None]  # when that was recorded, by the server's clock
    exit_code: Mapped[int | None]
    folder: Mapped[str]
    log_quota: Mapped[int]
    log_size: Mapped[int | None]
    log_dropped: Mapped[int]

    run: Mapped[Run] = relationship(lazy="joined", innerjoin=True)

    @property
    def name(self) -> str:
        return f"{self.run.name}-{self.job_num}-{self.run.replica_num}"

    @property
    def subject(self) -> Subject:
        return Subject(kind="job", id=self.id, name=self.name)

    @property
    def within(self) -> Subject:
        return self.run.within or self.run.subject


class Service(Base):
    __tablename__ = "services"

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id), primary_key=True)
    version: Mapped[int]
    replicas_started: Mapped[int] = mapped_column(default=0)
    has_served: Mapped[bool] = mapped_column(default=False)
    waits_for_port: Mapped[bool] = mapped_column(default=False, index=True)
    headline: Mapped[str] = mapped_column(default="")
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    record: Mapped[ServiceRecord] = mapped_column(Proto(ServiceRecord))
    revision: Mapped[int] = mapped_column(index=True)  # of the record

    run: Mapped[Run] = relationship(lazy="joined", innerjoin=True)


class Version(Base):
    __tablename__ = "versions"

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    spec: Mapped[RunSpec] = mapped_column(Proto(RunSpec))
    sealed_secrets: Mapped[bytes | None]
    sealed_submission: Mapped[bytes | None]
    user_id: Mapped[str]
    user_name: Mapped[str]
    admin: Mapped[bool]
    never_ready: Mapped[bool] = mapped_column(default=False)  # one of its groups has tried, in vain so far


class Replica(Base):
    __tablename__ = "replicas"

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id), primary_key=True)
    attempt_id: Mapped[str] = mapped_column(ForeignKey(Attempt.id), index=True)  # of node 0. It has no second
    service_id: Mapped[str] = mapped_column(index=True)
    number: Mapped[int]
    group: Mapped[str]
    version: Mapped[int]
    template: Mapped[bytes]
    live: Mapped[bool]  # until its service has taken note of its end
    health: Mapped[Health] = mapped_column(Proto(Health))
    port: Mapped[int] = mapped_column(index=True)  # the one that it has or is about to take
    fixed_port: Mapped[bool]
    was_ready: Mapped[bool]
    unready_since: Mapped[datetime | None]
    routed: Mapped[bool]
    farewell: Mapped[str]  # why it was let go
    drain_until: Mapped[datetime | None]
    drained: Mapped[bool]

    run: Mapped[Run] = relationship(lazy="joined", innerjoin=True)
    attempt: Mapped[Attempt] = relationship(lazy="joined", innerjoin=True)


class Sweep(Base):
    __tablename__ = "sweeps"

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id), primary_key=True)
    earlier_id: Mapped[str | None]  # the sweep whose failed members it reruns
    indexes: Mapped[bytes | None] = mapped_column(deferred=True)  # of those, in four bytes each
    shape: Mapped[bytes]
    log_quota: Mapped[int]
    total: Mapped[int]
    made: Mapped[int] = mapped_column(default=0)
    done: Mapped[int] = mapped_column(default=0)
    failed: Mapped[int] = mapped_column(default=0)
    stopped: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str] = mapped_column(default="")  # why it makes no more members

    @property
    def live(self) -> int:
        return self.made - self.done - self.failed - self.stopped

    @property
    def members(self) -> Sequence[int]:
        """Their indexes."""
        return array("I", self.indexes) if self.indexes else range(self.total)


class Dependency(Base):
    __tablename__ = "dependencies"

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)  # among the spec's `depends_on`
    upstream_id: Mapped[str] = mapped_column(ForeignKey(Run.id), index=True)


class Due(Base):
    """A sweep one of whose members has moved, or a run one of whose dependencies has ended."""

    __tablename__ = "due"

    run_id: Mapped[str] = mapped_column(ForeignKey(Run.id), primary_key=True)
    revision: Mapped[int]


class Usage(Base):
    __tablename__ = "usage"

    project: Mapped[str] = mapped_column(primary_key=True)
    user_name: Mapped[str] = mapped_column(primary_key=True)
    gpus: Mapped[int]  # held now
    price: Mapped[float]
    gpu_hours: Mapped[float]  # faded, up to `as_of`
    as_of: Mapped[datetime]
    revision: Mapped[int]


class Allowances(Base):
    """One row, as the ledger last set it."""

    __tablename__ = "allowances"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    given: Mapped[SetAllowancesRequest] = mapped_column(Proto(SetAllowancesRequest))
    revision: Mapped[int]


class Upload(Base):
    __tablename__ = "uploads"

    project: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    key: Mapped[str]  # of its blob. None is used twice, so a late deletion cannot hit the same files sent again
    wanted_at: Mapped[datetime]  # when a client or a run last wanted it


class UploadUse(Base):
    """Keeps an upload. A sweep has them for its members, and a service for its versions."""

    __tablename__ = "upload_uses"
    __table_args__ = (Index(None, "project", "digest"),)

    run_id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]


class Litter(Base):
    """A blob that may exist, and that no upload names."""

    __tablename__ = "litter"

    key: Mapped[str] = mapped_column(primary_key=True)
    due_at: Mapped[datetime]


class Tally(Base):
    """How many runs have been purged, so that counters never fall."""

    __tablename__ = "tallies"

    project: Mapped[str] = mapped_column(primary_key=True)
    user_name: Mapped[str] = mapped_column(primary_key=True)
    type: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[RunStatus.Enum.ValueType] = mapped_column(ProtoEnum(RunStatus.Enum), primary_key=True)
    runs: Mapped[int]
    retries: Mapped[int]


class Answer(Base):
    """A host that has told what it has run, since the last restore."""

    __tablename__ = "answers"

    instance_id: Mapped[str] = mapped_column(primary_key=True)


class Stranger(Base):
    """A job or a host that the restored records lack."""

    __tablename__ = "strangers"

    id: Mapped[str] = mapped_column(primary_key=True)
    instance_id: Mapped[str] = mapped_column(index=True)
    told: Mapped[StrangerMessage] = mapped_column(Proto(StrangerMessage))
    ended: Mapped[bool]
    let_go: Mapped[bool]
    revision: Mapped[int]


_RUN_ENDS = {RunStatus.pending, RunStatus.terminating, RunStatus.terminated, RunStatus.failed, RunStatus.done}
RUNS = Lifecycle(
    RunStatus.Enum,
    initial=RunStatus.submitted,
    moves={
        RunStatus.pending: {RunStatus.pending, RunStatus.submitted, RunStatus.terminated},
        RunStatus.submitted: {RunStatus.pending, RunStatus.provisioning, RunStatus.terminated, RunStatus.failed},
        RunStatus.provisioning: {RunStatus.submitted, RunStatus.provisioning, RunStatus.running, *_RUN_ENDS},
        RunStatus.running: {RunStatus.submitted, *_RUN_ENDS},
        RunStatus.terminating: {RunStatus.submitted, *_RUN_ENDS},
    },
)

_SERVICE_LIFE = {
    RunStatus.pending,
    RunStatus.submitted,
    RunStatus.provisioning,
    RunStatus.running,
    RunStatus.terminating,
}
SERVICES = Lifecycle(
    RunStatus.Enum,
    initial=RunStatus.submitted,
    moves={
        **dict.fromkeys(_SERVICE_LIFE, _SERVICE_LIFE),
        RunStatus.terminating: {RunStatus.terminating, RunStatus.terminated, RunStatus.failed},
    },
)

SWEEPS = Lifecycle(
    RunStatus.Enum,
    initial=RunStatus.submitted,
    moves={
        **dict.fromkeys(_SERVICE_LIFE, _SERVICE_LIFE | _RUN_ENDS),
        RunStatus.terminating: {RunStatus.terminating, RunStatus.terminated},
    },
)

_FINAL = {AttemptStatus.terminated, AttemptStatus.aborted, AttemptStatus.failed, AttemptStatus.done}
_ATTEMPT_ENDS = {AttemptStatus.terminating, *_FINAL}

ATTEMPTS = Lifecycle(
    AttemptStatus.Enum,
    initial=AttemptStatus.submitted,
    moves={
        AttemptStatus.submitted: {AttemptStatus.provisioning, *_FINAL - {AttemptStatus.done}},
        AttemptStatus.provisioning: {AttemptStatus.pulling, AttemptStatus.running, *_ATTEMPT_ENDS},
        AttemptStatus.pulling: {AttemptStatus.running, *_ATTEMPT_ENDS},
        AttemptStatus.running: _ATTEMPT_ENDS,
        AttemptStatus.terminating: _ATTEMPT_ENDS,
    },
)

SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
