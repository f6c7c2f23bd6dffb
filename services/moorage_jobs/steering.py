"""What a user may change of a run without submitting it again."""

from collections.abc import Collection, Mapping
from typing import Any

from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.jobs.v1.queue_pb2 import ChangeRunRequest
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus, RunStatus, Runtime
from moorage.errors import FailedPrecondition, PermissionDenied
from moorage.units import dollars, format_duration
from moorage.wire.messages import copy_of
from moorage.wire.queue_rules import next_time
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_jobs import notices, outcomes, progress, specs, submission, topics, usage
from moorage_jobs.batch import sweeps
from moorage_jobs.outcomes import Gang
from moorage_jobs.tables import PARKED, Attempt, Run

LIVE_KEYS = ("priority", "max_duration", "max_cost")


def edit_spec(request: ChangeRunRequest, spec: RunSpec) -> None:
    if request.HasField("priority"):
        spec.priority = request.priority
    if request.max_duration.HasField("duration"):
        spec.max_duration.CopyFrom(request.max_duration.duration)
    elif request.HasField("max_duration"):
        spec.ClearField("max_duration")
    if request.max_cost:
        spec.max_cost = request.max_cost
    elif request.HasField("max_cost"):
        spec.ClearField("max_cost")


def request_for(spec: RunSpec, keys: Collection[str]) -> ChangeRunRequest:
    """It gives a run those keys of `spec`."""
    limit = Limit(duration=spec.max_duration) if spec.HasField("max_duration") else Limit(off=True)
    values: dict[str, Any] = {"priority": spec.priority, "max_duration": limit, "max_cost": spec.max_cost}
    return ChangeRunRequest(**{key: values[key] for key in keys})


def change(
    tx: Transaction,
    run: Run,
    request: ChangeRunRequest,
    *,
    is_admin: bool,
    for_members: Mapping[str, ChangeRunRequest] | None = None,
) -> None:
    """`for_members` has, by id, what the admin policies make of the request for those that differ from their sweep."""
    _change_spec(tx, run, request)
    for gang in sweeps.gangs_of(tx.session, run):
        if run.is_sweep:
            _change_spec(tx, gang[0].run, (for_members or {}).get(gang[0].run_id, request))
        longest = specs.longest_of(gang[0].run.spec)
        for attempt in outcomes.live(gang):
            if attempt.longest and (longest is None or longest > attempt.longest):
                _check_extension(attempt, is_admin=is_admin)
            if attempt.assignment_revision and attempt.longest != longest:
                progress.tell_agent(tx, attempt)
            attempt.priority, attempt.longest, attempt.revision = gang[0].run.spec.priority, longest, tx.revision
        usage.aim_at_max_cost(tx, gang)
    journal.note(tx, run, f"Set {' and '.join(_changes(request))}")
    tx.wake(topics.SCHEDULE)


def hold(tx: Transaction, run: Run, *, is_admin: bool) -> None:
    gangs = sweeps.gangs_of(tx.session, run)
    if not run.is_sweep and not run.held_by and gangs[0][0].placement:
        raise FailedPrecondition(f"`{run.full_name}` has a host. `moorage requeue --hold` stops it and holds it.")
    _set_hold(tx, run, gangs, tx.actor, is_admin=is_admin)


def release(tx: Transaction, run: Run, *, is_admin: bool) -> None:
    gangs = sweeps.gangs_of(tx.session, run)
    if not (held := [run] if run.held_by else [gang[0].run for gang in gangs if gang[0].run.held_by]):
        raise FailedPrecondition(f"`{run.full_name}` is not held.")
    if not any(_may_lift(tx, each, is_admin=is_admin) for each in held):
        name, holder = held[0].full_name, held[0].held_by
        raise PermissionDenied(f"`{name}` is held by {holder}, so only an admin may release it.")
    if run.next_start_at:  # times that passed while it was held are skipped
        run.next_start_at = next_time(run.spec.schedule.cron, tx.now)
    _set_hold(tx, run, gangs, "", is_admin=is_admin)


def requeue(tx: Transaction, run: Run, *, and_hold: bool, is_admin: bool) -> None:
    gangs = sweeps.gangs_of(tx.session, run)
    if not (placed := [gang for gang in gangs if gang[0].placement]) and not and_hold:
        raise FailedPrecondition(f"`{run.full_name}` has no host, so it is waiting already.")
    if and_hold:
        _set_hold(tx, run, gangs, tx.actor, is_admin=is_admin)
    for gang in placed:
        progress.interrupt(tx, gang, AttemptReason.requeued, f"Requeued by {tx.actor}")


def regate(tx: Transaction, gang: Gang) -> None:
    """Lets a new or pending run into the queue or keeps it out, as its hold, dependencies and schedule say."""
    run = gang[0].run
    if not (gate := PARKED if run.held_by or run.awaits else run.next_start_at):
        if gang[0].not_before:
            progress.rejoin_queue(tx, gang)
        return
    notices.move_run(tx, run, RunStatus.pending, submission.why_pending(run))
    for attempt in gang:
        attempt.not_before, attempt.revision = gate, tx.revision
    tx.wake(topics.SCHEDULE)


def _may_lift(tx: Transaction, run: Run, *, is_admin: bool) -> bool:
    return is_admin or run.held_by in ("", tx.actor)


def _set_hold(tx: Transaction, run: Run, gangs: list[list[Attempt]], user: str, *, is_admin: bool) -> None:
    """An admin's hold takes the place of its owner's, and never the other way round."""
    if run.is_sweep and run.held_by != user and _may_lift(tx, run, is_admin=is_admin):
        run.held_by = user
        journal.note(tx, run, "Held" if user else "Released")
    for gang in (gang for gang in gangs if _may_lift(tx, gang[0].run, is_admin=is_admin)):
        is_news, gang[0].run.held_by = gang[0].run.held_by != user, user
        if is_news and gang[0].status == AttemptStatus.submitted:
            if gang[0].not_before:
                regate(tx, gang)
            else:  # blocks may be on their way to this attempt, and once they are freed it can never have others
                progress.interrupt(tx, gang, AttemptReason.requeued, "Taken out of the queue")
        tx.wake(*notices.watchers_of(gang[0].run))
    if run.is_sweep:
        sweeps.show_status(tx, run)
        notices.make_due(tx, run.id)


def _check_extension(attempt: Attempt, *, is_admin: bool) -> None:
    name = attempt.run.full_name
    if attempt.placement and attempt.placement.runtime == Runtime.pod:
        raise FailedPrecondition(f"`{name}` is a pod, whose deadline its cluster never extends. Requeue it first.")
    if attempt.passed and not (attempt.preemptible or is_admin):
        raise PermissionDenied(f"`{name}` passed a waiting run since it was short, so only an admin may extend it.")


def _change_spec(tx: Transaction, run: Run, request: ChangeRunRequest) -> None:
    edit_spec(request, spec := copy_of(run.spec))
    run.spec, run.revision = spec, tx.revision
    tx.wake(*notices.watchers_of(run))


def _changes(request: ChangeRunRequest) -> list[str]:
    limit = request.max_duration
    values = {
        "priority": str(request.priority),
        "max_duration": format_duration(limit.duration.ToTimedelta()) if limit.HasField("duration") else "off",
        "max_cost": dollars(request.max_cost) if request.max_cost else "off",
    }
    return [f"`{field.name}` to {values[field.name]}" for field, _ in request.ListFields() if field.name in values]
