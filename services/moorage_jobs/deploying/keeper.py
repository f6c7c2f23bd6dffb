"""Brings one service's replicas in line with its version and its desired counts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.jobs.v1.internal_pb2 import GroupState, ServiceRecord
from moorage.api.jobs.v1.states_pb2 import AttemptReason, ReplicaPhase, RunReason, RunStatus, Runtime
from moorage.units import format_duration
from moorage.wire.messages import copy_of
from moorage.wire.replicas import replica_groups, replica_spec, span
from moorage.wire.times import as_datetime
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_jobs import outcomes, progress, retry, store, submission, topics
from moorage_jobs.deploying import replicas, rollout, standing, versions
from moorage_jobs.deploying.store import phase_of, replicas_of
from moorage_jobs.roster import Roster
from moorage_jobs.tables import SERVICES, Replica, Service
from moorage_jobs.volume_choice import Shelf

KEPT_REPLICAS = 10
# A replica that is still in the queue after this long has found no room.
ROOM_PATIENCE = timedelta(seconds=2)
PORT_PAUSE = timedelta(seconds=1)
# To replace a replica that one of these has ended would defeat it.
_LIMITS = (AttemptReason.max_duration_exceeded, progress.IDLE_GPU)
_USERS_STOPS = (RunReason.stopped_by_user, RunReason.aborted_by_user)


@dataclass(frozen=True)
class Means:
    vault: Vault
    log_quota: int
    roster: Roster
    shelf: Shelf


class Keeper:
    """For one transaction."""

    def __init__(self, tx: Transaction, service: Service, means: Means) -> None:
        self._tx = tx
        self._service = service
        self._run = service.run
        self._means = means
        self._record = copy_of(service.record)
        self._replicas = replicas_of(tx.session, [service.run_id])[service.run_id]
        self._deadlines: list[datetime] = []

    def stop(self, *, abort: bool) -> None:
        reason = RunReason.aborted_by_user if abort else RunReason.stopped_by_user
        if self._run.active and self._run.reason in (RunReason.unspecified, RunReason.stopped_by_user):
            self._begin_ending(reason, f"{'Aborted' if abort else 'Stopped'} by a user")
        for replica in self._live():
            progress.request_stop(self._tx, store.gang_of(self._tx.session, replica.attempt), abort=abort)
        self.reconcile()

    def reconcile(self) -> None:
        if self._run.active:
            for replica in self._live():
                self._review(replica)
            if self._run.reason:
                self._wind_down()
            else:
                self._deploy()
            self._prune()
        versions.publish(self._tx, self._service, self._record)
        self._tx.wake(topics.of_run(self._run.id))
        # Last, since each move of a replica has made the service due again.
        has_news = any(not replica.run.active for replica in self._live())
        self._service.due_at = self._tx.now if has_news else min(self._deadlines, default=None)
        self._tx.wake(*[topics.DEPLOY] * bool(self._service.due_at))

    def _live(self) -> list[Replica]:
        return [replica for replica in self._replicas if replica.live]

    def _group_of(self, replica: Replica) -> GroupState | None:
        """None for an outdated one."""
        own = replica.group, replica.template
        return next((group for group in self._record.groups if (group.name, group.template) == own), None)

    def _is_past(self, deadline: datetime) -> bool:
        if deadline > self._tx.now:
            self._deadlines.append(deadline)
        return deadline <= self._tx.now

    def _review(self, replica: Replica) -> None:
        phase, group = phase_of(replica), self._group_of(replica)
        if group and replica.health.port == replica.run.spec.service.port:
            group.fixed_port = True
        self._service.has_served |= replica.was_ready
        if group and replica.was_ready:
            group.proven = True
        if phase == ReplicaPhase.ended:
            replicas.note_end(self._tx, replica)
            if not (replica.farewell or self._run.reason or replica.run.reason in _USERS_STOPS):
                self._after_loss(replica)
        elif phase == ReplicaPhase.draining and replica.drain_until:
            if replica.drained or self._is_past(replica.drain_until):
                replica.farewell += ". Its `drain_timeout` passed first" * (not replica.drained)
                replicas.stop(self._tx, replica)
        elif phase == ReplicaPhase.unready and replica.unready_since:
            limit = span(self._run.spec.service, "ready_timeout")
            if self._is_past(replica.unready_since + limit):
                why = f"Not ready for its `ready_timeout` of {format_duration(limit)}. {replica.health.message}"
                replicas.retire(self._tx, replica, self._run.spec, why)
                self._after_failure(replica, AttemptReason.waiting_runner_limit_exceeded, why)

    def _after_loss(self, replica: Replica) -> None:
        gang, message = store.gang_of(self._tx.session, replica.attempt), replica.run.message
        culprit = outcomes.culprit_of(gang)
        if culprit is None:
            message += ", where a service should go on"
        reason = culprit.reason if culprit else AttemptReason.container_exited_with_error
        if reason in _LIMITS and self._group_of(replica):
            self._begin_ending(RunReason.job_failed, message)
        elif reason != AttemptReason.ports_binding_failed:
            self._after_failure(replica, reason, message)
        elif group := self._group_of(replica):
            group.resume_time.FromDatetime(self._tx.now + PORT_PAUSE * replica.fixed_port)
            group.fixed_port = True

    def _after_failure(self, replica: Replica, reason: progress.Reason, message: str) -> None:
        if (group := self._group_of(replica)) is None:
            return
        now, run = self._tx.now, self._run
        if now - as_datetime(group.resume_time) >= retry.HEALTHY_AFTER:
            group.failures = 0
        group.resume_time.FromDatetime(now + retry.pause_after(group.failures))
        group.failures += 1
        group.problem = f"Replica {replica.number} failed: {message}"
        has_no_host = reason == AttemptReason.failed_to_start_due_to_no_capacity
        if self._service.has_served or (has_no_host and any(each.run.active for each in self._replicas)):
            return
        # One that has never worked most likely never will, and must not run up a bill unless `retry` says so.
        streak = retry.Streak(run.failing_since, group.failures) if run.failing_since else None
        verdict = retry.after_failure(run.spec, reason, timedelta(), streak, now)
        if isinstance(verdict, retry.Again):
            run.failing_since = verdict.streak.since
        else:
            self._begin_ending(verdict, message if has_no_host else f"It never got ready. {group.problem}")

    def _begin_ending(self, reason: RunReason.Enum.ValueType, message: str) -> None:
        self._run.reason = reason
        SERVICES.move(self._tx, self._run, RunStatus.terminating, message)

    def _wind_down(self) -> None:
        run = self._run
        self._record = ServiceRecord(id=run.id, project=run.project, name=run.name)
        self._service.waits_for_port = False
        for replica in self._live():
            if replica.run.active and not replica.run.reason:
                replica.farewell = "Its service has failed"
                replicas.stop(self._tx, replica)
            if not replica.run.active:
                replicas.note_end(self._tx, replica)
        if not self._live():
            run.active, run.finished_at = False, self._tx.now
            status = RunStatus.terminated if run.reason in _USERS_STOPS else RunStatus.failed
            SERVICES.move(self._tx, run, status, run.message, occasion=Occasion.run_end)
            versions.forget(self._tx, self._service, before=self._service.version + 1)

    def _deploy(self) -> None:
        names = [group.name for group in self._record.groups]
        heir = max(self._record.groups, key=lambda group: group.desired).name  # of groups that are gone
        for group in self._record.groups:
            own = [each for each in self._live() if (each.group if each.group in names else heir) == group.name]
            self._deploy_group(group, [each for each in own if each.run.active])
        queued = [each for each in self._live() if each.fixed_port and each.attempt.placement is None]
        for replica in queued:
            replicas.avoid_port_holders(self._tx, replica)
        self._service.waits_for_port = bool(queued)
        known = (each for each in self._live() if each.was_ready and phase_of(each) <= ReplicaPhase.draining)
        del self._record.replicas[:]
        self._record.replicas.extend(map(replicas.record_of, known))
        doubtful = (not group.proven and (group.desired or group.failures) for group in self._record.groups)
        versions.current(self._tx.session, self._service).never_ready = any(doubtful)
        status, message = standing.headline(self._service.version, self._record, self._live())
        if (status, message) != (self._run.status, self._service.headline):
            self._service.headline = message
            SERVICES.move(self._tx, self._run, status, message)

    def _deploy_group(self, group: GroupState, own: list[Replica]) -> None:
        members = [
            rollout.Member(each.number, phase_of(each), self._group_of(each) is group, each.was_ready) for each in own
        ]
        steps = rollout.next_steps(
            members, group.desired, self._run.spec.service.max_unavailable, has_no_room=self._has_no_room(group, own)
        )
        for replica, member in zip(own, members, strict=True):
            if replica.number in steps.retire:
                why = "Scaled down" if member.is_current else f"Replaced by version {self._service.version}"
                replicas.retire(self._tx, replica, self._run.spec, why)
                self._review(replica)
        if sum(each.is_current and each.phase == ReplicaPhase.serving for each in members) >= group.desired:
            group.problem = ""
        if steps.start and self._is_past(as_datetime(group.resume_time)):
            self._start(group, steps.start)
            if not all(each.is_current for each in members):
                self._deadlines.append(self._tx.now + ROOM_PATIENCE)

    def _has_no_room(self, group: GroupState, own: list[Replica]) -> bool:
        """Nothing is given up for a successor that no host could hold even then."""
        waiting = [each for each in own if self._group_of(each) is group and phase_of(each) == ReplicaPhase.queued]
        outdated = [each for each in own if self._group_of(each) is None]
        if not (waiting and any(self._run.spec.service.max_unavailable or not each.health.ready for each in outdated)):
            return False
        self._deadlines.append(self._tx.now + ROOM_PATIENCE)
        shape = self._means.shelf.resolve(waiting[0].attempt.shape)
        del shape.port_holders[:]
        is_stuck = self._is_past(waiting[0].run.submitted_at + ROOM_PATIENCE)
        leaves_room = any(each.attempt.placement and each.attempt.placement.runtime == Runtime.pod for each in outdated)
        return is_stuck and (leaves_room or self._means.roster.survey(shape).fits_ever)

    def _start(self, group: GroupState, count: int) -> None:
        vault, version = self._means.vault, versions.current(self._tx.session, self._service)
        whole = versions.spec_of(version, vault)
        spec = replica_spec(whole, next(each for each in replica_groups(whole) if each.name == group.name))
        is_first = not (self._service.has_served or self._service.replicas_started > len(self._live()))
        patience = retry.patience(whole) if is_first else replicas.FOREVER
        for _ in range(count):
            self._replicas.append(
                replicas.start(
                    self._tx,
                    vault,
                    self._service,
                    version,
                    group,
                    spec,
                    has_siblings=bool(self._live()),
                    patience=patience,
                    log_quota=self._means.log_quota,
                )
            )

    def _prune(self) -> None:
        ended = [replica for replica in self._replicas if not replica.live]
        for replica in sorted(ended, key=lambda each: each.run.revision)[:-KEPT_REPLICAS]:
            submission.delete(self._tx, replica.run)
