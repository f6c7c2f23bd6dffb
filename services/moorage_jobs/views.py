"""Rows as messages."""

from collections.abc import Collection, Sequence
from functools import cache

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1 import runs_pb2 as pb
from moorage.api.jobs.v1.internal_pb2 import AttemptRecord
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, RunStatus
from moorage.wire.times import timestamp
from moorage_jobs import store, verdicts
from moorage_jobs.deploying import standing
from moorage_jobs.deploying.store import replicas_of
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import ATTEMPTS, Attempt, Replica, Run, Service
from moorage_jobs.volume_choice import Shelf


def view_runs(
    session: Session, runs: Sequence[Run], hosts: Collection[Instance] | None, around: Surroundings
) -> list[pb.Run]:
    """What a queued run waits for changes too often to store."""

    @cache
    def waiting_for(stored: bytes, rent_problem: str, is_resting: bool) -> str:
        if hosts is None:
            return "Waiting for the instances service"
        shape = Shelf(around.volumes.items.values()).resolve(stored)
        rents = shape.project in around.renting_projects
        return verdicts.waiting_for(shape, hosts, rent_problem, rents=rents, is_resting=is_resting)

    @cache
    def allocated() -> set[str]:
        return {allocation.attempt_id for host in hosts or () for allocation in host.allocations}

    def message_of(first: Attempt) -> str:
        if first.run.status != RunStatus.submitted:
            return first.run.message
        if first.id in allocated():
            return "Taking its share of a host"
        return waiting_for(first.shape, first.rent_problem, first.rent_after is not None)

    def view(run: Run) -> pb.Run:
        if not run.is_service:
            return _run_message(run, [gangs[run.id]], message_of(gangs[run.id][0]))
        shown = [each for each in replicas[run.id] if each.run.active] or replicas[run.id][-1:]
        message = _run_message(run, [gangs[each.run_id] for each in shown], run.message)
        standing.describe(message, services[run.id], replicas[run.id], lambda replica: message_of(replica.attempt))
        return message

    service_ids = [run.id for run in runs if run.is_service]
    services: dict[str, Service] = {}
    replicas: dict[str, list[Replica]] = {}
    if service_ids:
        services = {
            each.run_id: each for each in session.scalars(select(Service).where(Service.run_id.in_(service_ids)))
        }
        replicas = replicas_of(session, service_ids)
    gangs = store.latest_gangs(session, [*runs, *(each.run for own in replicas.values() for each in own)])
    return list(map(view, runs))


def _run_message(run: Run, gangs: Sequence[Sequence[Attempt]], message: str) -> pb.Run:
    return pb.Run(
        id=run.id,
        name=run.name,
        project=run.project,
        user=run.user_name,
        status=run.status,
        status_message=message,
        termination_reason=run.reason,
        spec=run.spec,
        steps=() if run.is_service else gangs[0][0].preparations.steps,
        submit_time=timestamp(run.submitted_at),
        finish_time=timestamp(run.finished_at),
        jobs=[
            pb.Job(
                name=each.name,
                job_num=each.job_num,
                replica_num=each.run.replica_num,
                attempt=attempt_message(each),
            )
            for gang in gangs
            for each in gang
        ],
    )


def attempt_message(attempt: Attempt) -> pb.Attempt:
    is_renting = (attempt.status, attempt.run.status) == (AttemptStatus.submitted, RunStatus.provisioning)
    return pb.Attempt(
        id=attempt.id,
        number=attempt.number,
        status=AttemptStatus.provisioning if is_renting else attempt.status,
        status_message=attempt.run.message if is_renting else attempt.message,
        termination_reason=attempt.reason,
        exit_code=attempt.exit_code,
        placement=attempt.placement,
        submit_time=timestamp(attempt.submitted_at),
        start_time=timestamp(attempt.started_at),
        finish_time=timestamp(attempt.finished_at),
        folder=attempt.folder,
        log_size=attempt.log_size,
        log_dropped=attempt.log_dropped,
    )


def attempt_record(attempt: Attempt) -> AttemptRecord:
    return AttemptRecord(
        attempt=attempt_message(attempt),
        run_id=attempt.run_id,
        finished=ATTEMPTS.is_final(attempt.status),
        log_quota=attempt.log_quota,
        user_id=attempt.run.user_id,
        place_time=timestamp(attempt.placed_at),
        close_time=timestamp(attempt.closed_at),
    )
