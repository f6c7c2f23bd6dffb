"""A sweep is a run without attempts. Each member is a run of its own, made as its turn nears."""

from array import array
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.batch_pb2 import SweepProgress
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason, RunStatus
from moorage.errors import FailedPrecondition
from moorage.units import count_of
from moorage.wire.messages import copy_of
from moorage.wire.sweeps import member_count, member_spec, values_of
from moorage_chassis.db.database import Transaction
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.vault import Vault
from moorage_jobs import notices, progress, specs, store, submission, topics
from moorage_jobs.tables import Attempt, Run, Sweep

# Enough that a freed block never waits for a member to be made, and few enough for one short transaction.
MEMBERS_AHEAD = 100
MEMBERS_AT_ONCE = 25
STOPS_AT_ONCE = 2 * MEMBERS_AHEAD

_ABORTED = RunReason.aborted_by_user


class Standing(NamedTuple):
    progress: SweepProgress
    warning: str


def found(tx: Transaction, run: Run, caller: Caller, log_quota: int) -> Sweep:
    shape = specs.shape_of(member_spec(run.spec, 0), run.project, caller.name, admin=caller.admin)
    run.is_sweep, stored = True, shape.SerializeToString(deterministic=True)
    tx.session.flush()
    tx.session.add(sweep := Sweep(run_id=run.id, shape=stored, log_quota=log_quota, total=member_count(run.spec.sweep)))
    notices.make_due(tx, run.id)
    return sweep


def check_rerun(session: Session, earlier: Run) -> None:
    if earlier.active or earlier.status == RunStatus.done:
        state = "has not ended" if earlier.active else "has no member that did not succeed"
        raise FailedPrecondition(f"The sweep `{earlier.name}` {state}.")
    if session.scalar(select(Sweep.run_id).where(Sweep.earlier_id == earlier.id)):
        raise FailedPrecondition(f"That sweep has been rerun already. Rerun the latest `{earlier.name}`.")


def resubmission(session: Session, vault: Vault, earlier: Run, *, is_admin: bool) -> tuple[Caller, RunSpec]:
    """It stays its owner's, and has an admin's rights only if it had them and the caller has."""
    check_rerun(session, earlier)
    spec = submission.submitted_spec(vault, earlier)
    spec.name = earlier.name
    was_admin = Shape.FromString(session.get_one(Sweep, earlier.id).shape).admin
    return Caller(Kind.USER, earlier.user_id, earlier.user_name, was_admin and is_admin), spec


def rerun(tx: Transaction, vault: Vault, earlier: Run, owner: Caller, spec: RunSpec, log_quota: int) -> Run:
    check_rerun(tx.session, earlier)
    if (spec.sweep.matrix, spec.sweep.array) != (earlier.spec.sweep.matrix, earlier.spec.sweep.array):
        raise FailedPrecondition(f"The server's policies now give `{earlier.name}` other members. Submit it again.")
    done = select(Run.replica_num).where(Run.parent_id == earlier.id, Run.status == RunStatus.done)
    before = tx.session.get_one(Sweep, earlier.id)
    indexes = set(before.members).difference(tx.session.scalars(done))
    (spec := copy_of(spec)).ClearField("depends_on")
    run = submission.found(tx, vault, owner, earlier.project, spec)
    sweep, earlier.sealed_secrets, earlier.sealed_submission = found(tx, run, owner, log_quota), None, None
    sweep.earlier_id, sweep.indexes, sweep.total = earlier.id, array("I", sorted(indexes)).tobytes(), len(indexes)
    return run


def advance(tx: Transaction, vault: Vault, run: Run) -> None:
    """Makes the members whose turn nears, and ends the sweep after its last."""
    sweep = tx.session.get_one(Sweep, run.id)
    if run.reason:
        _stop_some(tx, run)
    elif sweep.failed and not (sweep.done or sweep.problem) and sweep.made < sweep.total:
        sweep.problem = _hopelessness(tx.session, run)
    live = sweep.live
    is_closed = bool(run.reason or sweep.problem or sweep.made == sweep.total)
    if is_closed and not live:
        _end(tx, run, sweep)
        return
    if not (is_closed or run.held_by or run.awaits):
        running = _running(tx.session, [run.id]).get(run.id, (0, ""))[0]
        room = min(MEMBERS_AHEAD - (live - running), (run.spec.sweep.max_parallel or sweep.total) - live)
        if room > 0:
            _make_members(tx, vault, run, sweep, min(room, MEMBERS_AT_ONCE))
        if room > MEMBERS_AT_ONCE and sweep.made < sweep.total:
            notices.make_due(tx, run.id)
    show_status(tx, run)


def show_status(tx: Transaction, run: Run) -> None:
    """It stays `running` between its members, so that its history is short."""
    tx.wake(topics.of_run(run.id))
    if run.reason:
        return
    running = _running(tx.session, [run.id])
    if (run.held_by or run.awaits) and not running:
        status, message = RunStatus.pending, submission.why_pending(run)
    elif running or run.status == RunStatus.running or tx.session.get_one(Sweep, run.id).done:
        status, message = RunStatus.running, "Its members are running"
    else:
        status, message = RunStatus.submitted, "Submitted"
    if (status, message) != (run.status, run.message):
        notices.move_run(tx, run, status, message)


def stop(tx: Transaction, run: Run, *, abort: bool) -> None:
    if not run.active or run.reason == _ABORTED:
        return
    run.reason = _ABORTED if abort else RunReason.stopped_by_user
    notices.move_run(tx, run, RunStatus.terminating, f"Stopping its members, as {tx.actor} asked")
    _stop_some(tx, run)
    if not (sweep := tx.session.get_one(Sweep, run.id)).live:
        _end(tx, run, sweep)


def gangs_of(session: Session, run: Run) -> list[list[Attempt]]:
    """Those of a sweep's live members, or any other run's own."""
    return live_gangs(session, run) if run.is_sweep else [store.latest_gang(session, run)]


def live_gangs(session: Session, run: Run) -> list[list[Attempt]]:
    members = session.scalars(select(Run).where(Run.parent_id == run.id, Run.active)).all()
    return list(store.latest_gangs(session, members).values())


def standings(session: Session, runs: Sequence[Run]) -> dict[str, Standing]:
    ids = [run.id for run in runs]
    running, sweeps = _running(session, ids), session.scalars(select(Sweep).where(Sweep.run_id.in_(ids)))
    active = {run.id for run in runs if run.active}
    found = {}
    for sweep in sweeps:
        count, warning = running.get(sweep.run_id, (0, ""))
        found[sweep.run_id] = Standing(_progress(sweep, count, is_active=sweep.run_id in active), warning)
    return found


def headline(counts: SweepProgress) -> str:
    others = {"failed": counts.failed, "stopped": counts.stopped, "running": counts.running, "waiting": counts.waiting}
    parts = [f"{counts.done:,} of {count_of(counts.total, 'member')} done"]
    return ", ".join(parts + [f"{amount:,} {word}" for word, amount in others.items() if amount])


def _owner_of(run: Run) -> Caller:
    return Caller(Kind.USER, run.user_id, run.user_name)


def _stop_some(tx: Transaction, run: Run) -> None:
    """The latest first, since those are the ones that could still get a host."""
    query = select(Run).where(Run.parent_id == run.id, Run.active, Run.reason.not_in({run.reason, _ABORTED}))
    members = tx.session.scalars(query.order_by(Run.replica_num.desc()).limit(STOPS_AT_ONCE)).all()
    for gang in store.latest_gangs(tx.session, members).values():
        progress.request_stop(tx, gang, abort=run.reason == _ABORTED)
    if len(members) == STOPS_AT_ONCE:
        notices.make_due(tx, run.id)


def _progress(sweep: Sweep, running: int, *, is_active: bool) -> SweepProgress:
    rest = sweep.total - sweep.done - sweep.failed - sweep.stopped - running
    waiting, stopped = (rest, sweep.stopped) if is_active else (0, sweep.stopped + rest)
    return SweepProgress(
        total=sweep.total, waiting=waiting, running=running, done=sweep.done, failed=sweep.failed, stopped=stopped
    )


def _running(session: Session, ids: Collection[str]) -> dict[str | None, tuple[int, str]]:
    """For each sweep that has any, how many of its members have a host, and a warning of theirs."""
    has_host = Attempt.latest, Attempt.job_num == 0, Attempt.placed_at.is_not(None)
    query = select(Run.parent_id, func.count(), func.max(Run.warning)).join(Attempt)
    rows = session.execute(query.where(Run.parent_id.in_(ids), Run.active, *has_host).group_by(Run.parent_id))
    return {run_id: (count, warning) for run_id, count, warning in rows}


def _make_members(tx: Transaction, vault: Vault, run: Run, sweep: Sweep, count: int) -> None:
    owner, spec = _owner_of(run), specs.whole_spec(run.spec, run.sealed_secrets, vault)
    for index in sweep.members[sweep.made : sweep.made + count]:
        member = submission.new_run(
            tx, vault, owner, run.project, member_spec(spec, index), parent=run, replica_num=index
        )
        member.axes = " ".join(values_of(spec.sweep, index))
        submission.enqueue(tx, member, number=1, shape=sweep.shape, log_quota=sweep.log_quota)
        sweep.made += 1


def _hopelessness(session: Session, run: Run) -> str:
    """Its members are alike, so if none has found capacity and the first has given up, the rest need not try."""
    placed = select(Attempt.id).join(Run).where(Run.parent_id == run.id, Attempt.placed_at.is_not(None))
    if session.scalar(placed.limit(1)):
        return ""
    reason = Attempt.reason == AttemptReason.failed_to_start_due_to_no_capacity
    first = select(Run.id).where(Run.parent_id == run.id).order_by(Run.replica_num).limit(1).scalar_subquery()
    return session.scalar(select(Attempt.message).where(Attempt.run_id == first, reason).limit(1)) or ""


def _end(tx: Transaction, run: Run, sweep: Sweep) -> None:
    message = headline(_progress(sweep, 0, is_active=False)) + f". {sweep.problem}" * bool(sweep.problem)
    if run.reason:
        status, reason = RunStatus.terminated, run.reason
    elif sweep.done == sweep.total:
        status, reason = RunStatus.done, RunReason.all_jobs_done
    else:
        status, reason = RunStatus.failed, RunReason.job_failed
    notices.end_run(tx, run, status, reason, message, tx.now)
