"""Tells the volumes service which attempts use which volumes, and starts an attempt once its own are attached."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus
from moorage.api.volumes.v1.internal_pb2 import ChangeUsesRequest
from moorage.api.volumes.v1.internal_pb2_grpc import VolumesInternalServiceStub
from moorage.api.volumes.v1.states_pb2 import Attachment
from moorage.api.volumes.v1.volumes_pb2 import Use, Volume
from moorage.units import format_duration
from moorage.wire.renting import NEVER, span_of
from moorage.wire.times import duration
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_jobs import preparing, progress, store, topics
from moorage_jobs.policy import Policy
from moorage_jobs.restoring import strangers
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import ATTEMPTS, Attempt
from moorage_jobs.volume_choice import USABLE, Shelf

FORCE_AFTER_ABORT = timedelta(minutes=1)


class Mounter:
    def __init__(self, chassis: Chassis, policy: Policy, around: Surroundings, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._volumes = around.volumes
        self._term = term
        self._service = VolumesInternalServiceStub(chassis.peer("volumes"))

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.MOUNTS) as alarm:
            await self._chassis.reconcile("mounts", self.run_pass, alarm)

    async def run_pass(self) -> datetime | None:
        volumes, is_synced = self._volumes.items, self._volumes.is_synced  # first: a fresh use must not look orphaned
        attempts, changes = await self._chassis.db.read(partial(_compare, volumes=volumes))
        if is_synced and (changes.begun or changes.ended):
            await self._service.ChangeUses(changes)
        waiting = [
            each for each in attempts if each.status == AttemptStatus.provisioning and not each.preparations.devices
        ]
        if waiting:
            await self._term.write(
                partial(self._advance, ids=[each.id for each in waiting], volumes=volumes if is_synced else None)
            )
        return min((each.placed_at + self._policy.start_timeout for each in waiting if each.placed_at), default=None)

    def _advance(self, tx: Transaction, ids: Sequence[str], volumes: Mapping[str, Volume] | None) -> None:
        for attempt in store.attempts_by_id(tx.session, ids).values():
            if attempt.status != AttemptStatus.provisioning or not (attempt.placement and attempt.placed_at):
                continue
            own = [volumes.get(volume_id) for volume_id in attempt.placement.volume_ids] if volumes is not None else []
            failure = next(filter(None, (_failure(each, attempt) for each in own)), "")
            delay = next(
                filter(None, (_delay(each, attempt) for each in own if each)),
                "" if own else "Waiting for the volumes service",
            )
            if not failure and delay and tx.now >= attempt.placed_at + self._policy.start_timeout:
                failure = f"Its volumes were not attached within {format_duration(self._policy.start_timeout)}. {delay}"
            if failure:
                progress.finish(tx, attempt, AttemptReason.volume_error, failure)
            elif not delay:
                preparing.volumes_attached(tx, attempt, [each.device for each in own if each])
            elif delay != attempt.message:
                preparing.await_volumes(tx, attempt, delay)


def _compare(session: Session, volumes: Mapping[str, Volume]) -> tuple[Sequence[Attempt], ChangeUsesRequest]:
    attempts = session.scalars(select(Attempt).where(Attempt.status.in_(ATTEMPTS.moves), Attempt.has_volumes)).all()
    shelf = Shelf(volumes.values())
    wanted = {(use.volume_id, use.attempt_id): use for attempt in attempts for use in _uses_of(attempt, shelf)}
    known = {(use.volume_id, use.attempt_id): use for volume in volumes.values() for use in volume.uses}
    changes = ChangeUsesRequest()
    for key, use in wanted.items():
        is_usable = use.volume_id in volumes and volumes[use.volume_id].status in USABLE
        if is_usable and (key not in known or known[key].instance_id != use.instance_id):
            changes.begun.append(use)
    ended = [use for key, use in known.items() if key not in wanted and not use.released]
    if ended and (occupied := strangers.count_by_host(session)):  # one of them may have the disk mounted
        ended = [use for use in ended if use.instance_id not in occupied]
    finished = store.attempts_by_id(session, [use.attempt_id for use in ended]) if ended else {}
    for use in ended:
        changes.ended.append(use)
        if use.attempt_id in finished and finished[use.attempt_id].reason == AttemptReason.aborted_by_user:
            own = span_of(use.stop_duration)
            changes.ended[-1].stop_duration.CopyFrom(
                Limit(duration=duration(min(NEVER if own is None else own, FORCE_AFTER_ABORT)))
            )
    return attempts, changes


def _uses_of(attempt: Attempt, shelf: Shelf) -> Iterator[Use]:
    """While it has no host it uses every volume that it might mount, so that none is deleted under it."""
    use = partial(Use, attempt_id=attempt.id, run=attempt.run.name, stop_duration=attempt.run.spec.stop_duration)
    if place := attempt.placement:
        yield from (
            use(volume_id=each, instance_id=place.instance_id, instance=place.instance) for each in place.volume_ids
        )
        return
    for need in Shape.FromString(attempt.shape).volumes:
        if need.rank == attempt.job_num:
            yield from (use(volume_id=volume.id) for volume in shelf.named(attempt.project, need.names))


def _own_use(volume: Volume, attempt: Attempt) -> Use:
    return next((use for use in volume.uses if use.attempt_id == attempt.id and use.instance_id), Use())


def _failure(volume: Volume | None, attempt: Attempt) -> str:
    if volume is None:
        return "One of its volumes was deleted"
    problem = _own_use(volume, attempt).problem if volume.status in USABLE else volume.status_message
    return f"The volume `{volume.name}` cannot be attached: {problem}" if problem else ""


def _delay(volume: Volume, attempt: Attempt) -> str:
    if volume.instance_id not in ("", attempt.instance_id):
        return f"Waiting for the volume `{volume.name}` to leave `{volume.instance}`"
    is_here = volume.attachment == Attachment.attached and _own_use(volume, attempt).instance_id
    return "" if is_here else f"Attaching the volume `{volume.name}`"
