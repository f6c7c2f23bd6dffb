"""Rows as messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.states_pb2 import OrderStatus
from moorage.api.jobs.v1 import runs_pb2 as pb
from moorage.api.jobs.v1.batch_pb2 import Membership
from moorage.api.jobs.v1.internal_pb2 import AttemptRecord, Shape
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, Cause, RunStatus
from moorage.wire.references import SECRETS
from moorage.wire.sweeps import variable_of
from moorage.wire.times import timestamp
from moorage_chassis.world import World
from moorage_jobs import ordering, store, submission, usage
from moorage_jobs.batch import sweeps
from moorage_jobs.deploying import standing
from moorage_jobs.deploying.store import replicas_of
from moorage_jobs.hosts import Hosts
from moorage_jobs.sharing.loads import least_rented
from moorage_jobs.sharing.quotas import Holding, Meter, scopes_of
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import ATTEMPTS, Attempt, Replica, Run, Service, Sweep
from moorage_jobs.volume_choice import Shelf
from moorage_jobs.waits import Renting, Situation, Wait


@dataclass(frozen=True)
class Outlook:
    """What a view needs beyond the rows."""

    hosts: Hosts
    around: Surroundings
    world: World

    def viewer(self, session: Session, project: str) -> "Viewer":
        return Viewer(session, project, self)


class Viewer:
    """For one transaction. What a queued run waits for changes too often to store."""

    def __init__(self, session: Session, project: str, outlook: Outlook) -> None:
        self._session = session
        self._project = project
        self._outlook = outlook
        self._knows_hosts = outlook.hosts.is_synced
        self._estate = outlook.hosts.estate
        self._situations: dict[tuple[bytes, Renting], Situation] = {}

    @cached_property
    def meter(self) -> Meter:
        return usage.meter_of(self._session, self._project, self._outlook.world.now())

    def wait(self, run: Run, first: Attempt | None) -> Wait:
        """`first` is the first of its attempts that wait."""
        if pending := self.pending(run, first):
            return pending
        if first and first.run.status == RunStatus.provisioning:
            return Wait(Cause.renting, first.run.message)
        if first and (victims := sorted(set(self._leaving.get(first.id, ())))):
            others = f" and {len(victims) - 1} more" * (len(victims) > 1)
            return Wait(Cause.busy, f"Waiting for the end of `{victims[0]}`{others}, preempted for it")
        return self.situation(run, first).wait

    def named(self, name_or_id: str) -> pb.Run:
        return self.runs([store.find_run(self._session, self._project, name_or_id)])[0]

    def runs(self, runs: Sequence[Run]) -> list[pb.Run]:
        session, service_ids = self._session, [run.id for run in runs if run.is_service]
        services: dict[str, Service] = {}
        replicas: dict[str, list[Replica]] = {}
        if service_ids:
            services = {
                each.run_id: each for each in session.scalars(select(Service).where(Service.run_id.in_(service_ids)))
            }
            replicas = replicas_of(session, service_ids)
        gangs = store.latest_gangs(session, [*runs, *(each.run for own in replicas.values() for each in own)])
        standings = sweeps.standings(session, own) if (own := [run for run in runs if run.is_sweep]) else {}

        def view(run: Run) -> pb.Run:
            if run.is_sweep:
                return self._sweep(run, standings[run.id])
            if not run.is_service:
                return _run_message(run, [gangs[run.id]], self._message_of(gangs[run.id][0]))
            shown = [each for each in replicas[run.id] if each.run.active] or replicas[run.id][-1:]
            message = _run_message(run, [gangs[each.run_id] for each in shown], run.message)
            message.warning = max((each.run.warning for each in shown), default="")
            standing.describe(message, services[run.id], replicas[run.id], lambda each: self._message_of(each.attempt))
            return message

        return list(map(view, runs))

    def pending(self, run: Run, first: Attempt | None) -> Wait | None:
        """Why a run that waits is not in the queue."""
        if first and not first.not_before:
            return None
        own = first.run if first else run
        causes = {Cause.held: own.held_by, Cause.dependency: own.awaits, Cause.schedule: own.next_start_at}
        if cause := next((cause for cause, applies in causes.items() if applies), None):
            why = submission.why_pending(own)
            return Wait(cause, f"`{own.full_name}`: {why}" if own is not run and own.held_by != run.held_by else why)
        if first:
            return Wait(Cause.retry, own.message)
        return Wait(Cause.rules, "Its next members wait for earlier ones, as `max_parallel` says")

    def situation(self, run: Run, first: Attempt | None) -> Situation:
        stored, renting = first.shape if first else self._session.get_one(Sweep, run.id).shape, Renting()
        around = self._outlook.around
        if first:
            order = around.orders.items.get(ordering.order_id(first.id, first.rent_round))
            renting = Renting(first.rent_problem, first.rent_after is not None, bool(order and order.over_limit))
        if (stored, renting) not in self._situations:
            shape = Shelf(around.volumes.items.values()).resolve(stored)
            purse, has_cloud = self.meter.purse((shape.project, shape.user)), shape.project in around.renting_projects
            if purse.accounts and not (first and first.run.status == RunStatus.provisioning):
                purse = purse.counting(self._being_rented)
            self._situations[stored, renting] = Situation(shape, self._estate, purse, has_cloud, renting)
        return self._situations[stored, renting]

    @cached_property
    def _leaving(self) -> dict[str, list[str]]:
        return store.leaving_for(self._session, self._project)

    @cached_property
    def _being_rented(self) -> list[Holding]:
        """What the runs whose machines are on their way will hold."""
        orders = self._outlook.around.orders.items.values()
        ids = [
            ordering.attempt_of(each.id) for each in orders if each.status in (OrderStatus.renting, OrderStatus.ready)
        ]
        own = Attempt.id.in_(ids), Attempt.project == self._project
        stored = self._session.scalars(select(Attempt.shape).where(*own, *store.WAITING)) if ids else ()
        return [
            Holding(scopes_of(each.project, each.user), least_rented(each)) for each in map(Shape.FromString, stored)
        ]

    def _message_of(self, first: Attempt) -> str:
        if first.run.status != RunStatus.submitted:
            return first.run.message
        if not self._knows_hosts:
            return "Waiting for the instances service"
        if first.id in self._estate.holders:
            return "Taking its share of a host"
        return self.wait(first.run, first).message

    def _sweep(self, run: Run, found: sweeps.Standing) -> pb.Run:
        message = _run_message(run, [], run.message)
        message.sweep.CopyFrom(found.progress)
        message.warning = found.warning
        if run.status in (RunStatus.submitted, RunStatus.running):
            message.status_message = sweeps.headline(found.progress)
            if not found.progress.running and (first := store.first_waiting(self._session, run)):
                message.status_message += f". {self._message_of(first)}"
        return message


def _run_message(run: Run, gangs: Sequence[Sequence[Attempt]], message: str) -> pb.Run:
    return pb.Run(
        id=run.id,
        name=run.full_name,
        project=run.project,
        user=run.user_name,
        status=run.status,
        status_message=message,
        termination_reason=run.reason,
        spec=run.spec,
        held=bool(run.held_by),
        next_start_time=timestamp(run.next_start_at),
        last_outcome=run.last_outcome or RunStatus.unspecified,
        warning=run.warning,
        member=_membership(run) if run.is_member else None,
        steps=() if run.is_service or run.is_sweep else gangs[0][0].preparations.steps,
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


def _membership(run: Run) -> Membership:
    values = {name: SECRETS.fill(run.spec.env[variable_of(name)], {}) for name in run.axes.split()}
    return Membership(sweep_id=run.parent_id or "", index=run.replica_num, values=values)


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
