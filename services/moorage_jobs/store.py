"""Queries on runs and attempts."""

from collections.abc import Collection, Sequence

from sqlalchemy import Select, and_, func, or_, select
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.states_pb2 import AttemptStatus
from moorage.errors import NotFound
from moorage_jobs.tables import ATTEMPTS, Attempt, Run

_LATEST = select(Attempt).where(Attempt.latest)


def runs_of(project: str, *, active_only: bool) -> Select[Run]:
    own = Run.project == project, Run.parent_id.is_(None)
    return select(Run).where(*own, Run.active if active_only else ~Run.deleted)


def run_named(session: Session, project: str, name: str) -> Run | None:
    return session.scalar(select(Run).where(Run.project == project, Run.current_name == name))


def find_run(session: Session, project: str, name_or_id: str) -> Run:
    run = session.get(Run, name_or_id)
    if run is None or run.project != project:
        run = run_named(session, project, name_or_id)
    if run is None or run.deleted:
        raise NotFound(f"There is no run `{name_or_id}` in the project `{project}`.", reason="RUN_NOT_FOUND")
    return run


def latest_gang(session: Session, run: Run) -> list[Attempt]:
    """The latest attempt of each node, by rank."""
    return latest_gangs(session, [run])[run.id]


def latest_gangs(session: Session, runs: Sequence[Run]) -> dict[str, list[Attempt]]:
    gangs: dict[str, list[Attempt]] = {run.id: [] for run in runs}
    for attempt in session.scalars(_LATEST.where(Attempt.run_id.in_(gangs))):
        gangs[attempt.run_id].append(attempt)
    return {run_id: sorted(gang, key=lambda attempt: attempt.job_num) for run_id, gang in gangs.items()}


def gang_of(session: Session, attempt: Attempt) -> list[Attempt]:
    """For an attempt that is its node's latest."""
    return [attempt] if attempt.run.nodes == 1 else latest_gang(session, attempt.run)


def find_attempt(session: Session, attempt_id: str) -> Attempt:
    attempt = session.get(Attempt, attempt_id)
    if attempt is None or attempt.run.deleted:
        raise NotFound("That attempt's run has been deleted.", reason="RUN_NOT_FOUND")
    return attempt


def numbered_attempt(session: Session, run: Run, job_num: int, number: int) -> Attempt:
    """Number 0 is the latest."""
    if not 0 <= job_num < run.nodes:
        message = f"The run `{run.name}` has no job {job_num}. It has {run.nodes}, counted from 0."
        raise NotFound(message, reason="JOB_NOT_FOUND")
    which = Attempt.number == number if number else Attempt.latest
    attempt = session.scalar(select(Attempt).where(Attempt.run_id == run.id, Attempt.job_num == job_num, which))
    if attempt is None:
        raise NotFound(f"The run `{run.name}` has no attempt {number}.", reason="ATTEMPT_NOT_FOUND")
    return attempt


def attempts_by_id(session: Session, ids: Collection[str]) -> dict[str, Attempt]:
    return {attempt.id: attempt for attempt in session.scalars(select(Attempt).where(Attempt.id.in_(ids)))}


def assigned_attempts(session: Session, instance_id: str, after: int | None) -> list[Attempt]:
    changed = Attempt.status.in_(ATTEMPTS.moves) if after is None else Attempt.assignment_revision > after
    query = select(Attempt).where(Attempt.instance_id == instance_id, Attempt.assignment_revision > 0, changed)
    return list(session.scalars(query.order_by(Attempt.priority.desc(), Attempt.sequence)))


def queue_position(session: Session, attempt: Attempt) -> int:
    ahead = or_(
        Attempt.priority > attempt.priority,
        and_(Attempt.priority == attempt.priority, Attempt.sequence < attempt.sequence),
    )
    queued = Attempt.status == AttemptStatus.submitted, Attempt.project == attempt.project, Attempt.not_before.is_(None)
    return 1 + session.scalars(select(func.count()).where(*queued, Attempt.job_num == 0, ahead)).one()


def deleted_run_ids(session: Session, after: int | None) -> list[str]:
    return list(session.scalars(select(Run.id).where(Run.revision > (after or 0), Run.deleted)))
