"""Queries on services."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.internal_pb2 import ServiceRecord
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase, RunStatus
from moorage.errors import FailedPrecondition
from moorage.wire.replicas import default_replica
from moorage_jobs.tables import Attempt, Replica, Run, Service


def replicas_of(session: Session, service_ids: Collection[str]) -> dict[str, list[Replica]]:
    """Each service's, by number."""
    found: dict[str, list[Replica]] = {service_id: [] for service_id in service_ids}
    for replica in session.scalars(select(Replica).where(Replica.service_id.in_(found)).order_by(Replica.number)):
        found[replica.service_id].append(replica)
    return found


def phase_of(replica: Replica) -> ReplicaPhase.Enum.ValueType:
    status = replica.run.status
    if not replica.run.active:
        return ReplicaPhase.ended
    if status == RunStatus.terminating:
        return ReplicaPhase.stopping
    if replica.drain_until:
        return ReplicaPhase.draining
    if status != RunStatus.running:
        return ReplicaPhase.queued if status == RunStatus.submitted else ReplicaPhase.starting
    if not replica.health.ready:
        return ReplicaPhase.unready
    return ReplicaPhase.serving if replica.routed else ReplicaPhase.ready


def standing_for(session: Session, run: Run) -> Run:
    """The run whose jobs are meant when only a name is given."""
    if run.is_sweep:
        raise FailedPrecondition(f"`{run.name}` is a sweep. Name one of its members, such as `{run.name}.0`.")
    if not run.is_service:
        return run
    if not (replicas := replicas_of(session, [run.id])[run.id]):
        raise FailedPrecondition(f"`{run.name}` has had no replica yet.", reason="NO_REPLICA")
    return default_replica(replicas, phase_of).run


def due_services(session: Session, now: datetime, limit: int) -> Sequence[Service]:
    return session.scalars(select(Service).where(Service.due_at <= now).order_by(Service.due_at).limit(limit)).all()


def next_due(session: Session) -> datetime | None:
    return session.scalar(select(func.min(Service.due_at)))


def port_holders(session: Session, port: int) -> list[str]:
    query = select(Attempt.instance_id).join(Replica, Replica.attempt_id == Attempt.id)
    return sorted(filter(None, session.scalars(query.where(Replica.port == port, Attempt.finished_at.is_(None)))))


def changed_records(session: Session, after: int | None) -> list[ServiceRecord]:
    query = select(Service.record).join(Run)
    return list(session.scalars(query.where(Run.active if after is None else Service.revision > after)))
