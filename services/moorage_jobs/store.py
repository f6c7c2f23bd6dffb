"""Queries on runs and attempts."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Select, bindparam, select, union
from sqlalchemy.orm import Session, lazyload
from sqlalchemy.orm.attributes import set_committed_value

from moorage.api.jobs.v1.runs_pb2 import ListRunsRequest
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, RunStatus
from moorage.errors import InvalidArgument, NotFound, Violation
from moorage_chassis.db.columns import IDS
from moorage_jobs.tables import ATTEMPTS, Attempt, Run, Stranger, Sweep

RUN_TYPES = ("task", "service", "dev-environment")
WAITING = Attempt.status == AttemptStatus.submitted, Attempt.job_num == 0

# Every job needs these, and building a statement takes as long as running it.
_NAMED = select(Run).where(Run.project == bindparam("project"), Run.current_name == bindparam("name"))
_ID_NAMED = _NAMED.with_only_columns(Run.id)
_LATEST = select(Attempt).where(Attempt.latest, Attempt.run_id.in_(IDS)).options(lazyload(Attempt.run))
_BY_ID = select(Attempt).where(Attempt.id.in_(IDS))
_ON_HOST = (
    select(Attempt).where(Attempt.instance_id == bindparam("host")).order_by(Attempt.priority.desc(), Attempt.sequence)
)
_ASSIGNED = _ON_HOST.where(Attempt.assignment_revision > 0, Attempt.status.in_(ATTEMPTS.moves))
_ASSIGNED_AFTER = _ON_HOST.where(Attempt.assignment_revision > bindparam("after"))
_PREEMPTED = select(Attempt).where(
    Attempt.status == AttemptStatus.terminating, Attempt.project == bindparam("project"), Attempt.heir_id.is_not(None)
)


def runs_for(request: ListRunsRequest) -> Select[Run]:
    if request.type not in ("", *RUN_TYPES):
        raise InvalidArgument.of(Violation("type", f"must be one of {', '.join(RUN_TYPES)}"))
    if not set(request.statuses) <= set(RunStatus.Enum.values()):
        raise InvalidArgument.of(Violation("statuses", "has a number that is no status"))
    placed = select(Attempt.run_id).where(Attempt.status.in_(ATTEMPTS.moves), Attempt.instance_id.is_not(None))
    query = select(Run).where(
        Run.project == request.project,
        Run.id.in_(placed) if request.placed_only else Run.parent_id.is_(None),
        Run.active if request.active_only else ~Run.deleted,
    )
    filters = (
        (request.statuses, Run.status.in_(request.statuses)),
        (request.user, Run.user_name == request.user),
        (request.name_contains, Run.name.contains(request.name_contains.lower(), autoescape=True)),
        (request.type, Run.type == request.type),
    )
    return query.where(*(condition for given, condition in filters if given))


def run_named(session: Session, project: str, name: str) -> Run | None:
    return session.scalar(_NAMED, {"project": project, "name": name})


def is_named(session: Session, project: str, name: str) -> bool:
    return session.connection().scalar(_ID_NAMED, {"project": project, "name": name}) is not None


def find_run(session: Session, project: str, name_or_id: str) -> Run:
    run = session.get(Run, name_or_id)
    if run is None or run.project != project:
        run = run_named(session, project, name_or_id) or _member_named(session, project, name_or_id)
    if run is None or run.deleted:
        raise NotFound(f"There is no run `{name_or_id}` in the project `{project}`.", reason="RUN_NOT_FOUND")
    return run


def _member_named(session: Session, project: str, full_name: str) -> Run | None:
    """One that a rerun has left out is found in the sweep before it."""
    name, _, index = full_name.rpartition(".")
    if not (name and index.isascii() and index.isdecimal() and len(index) < 10):
        return None
    number = int(index)
    for sweep in tries_of(session, find_run(session, project, name)):
        if member := session.scalar(select(Run).where(Run.parent_id == sweep.run_id, Run.replica_num == number)):
            return member
        if number in sweep.members:
            message = f"`{full_name}` has not been made. A sweep makes each member as its turn nears."
            raise NotFound(message, reason="MEMBER_NOT_MADE")
    return None


def tries_of(session: Session, run: Run) -> Iterator[Sweep]:
    """A sweep, and then those that it reran. Nothing for any other run."""
    sweep = session.get(Sweep, run.id)
    while sweep:
        yield sweep
        sweep = session.get(Sweep, sweep.earlier_id) if sweep.earlier_id else None


def latest_gang(session: Session, run: Run) -> list[Attempt]:
    """The latest attempt of each node, by rank."""
    return latest_gangs(session, [run])[run.id]


def latest_gangs(session: Session, runs: Sequence[Run]) -> dict[str, list[Attempt]]:
    gangs: dict[str, list[Attempt]] = {run.id: [] for run in runs}
    by_id = {run.id: run for run in runs}
    for attempt in session.scalars(_LATEST, {"ids": list(gangs)}):
        set_committed_value(attempt, "run", by_id[attempt.run_id])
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
    return {attempt.id: attempt for attempt in session.scalars(_BY_ID, {"ids": list(ids)})}


def assigned_attempts(session: Session, instance_id: str, after: int | None) -> list[Attempt]:
    query = _ASSIGNED if after is None else _ASSIGNED_AFTER
    return list(session.scalars(query, {"host": instance_id, "after": after}))


def hosts_with_news(session: Session, after: int | None) -> list[str]:
    changed = Attempt.status.in_(ATTEMPTS.moves) if after is None else Attempt.revision > after
    placed = select(Attempt.instance_id).where(changed, Attempt.instance_id.is_not(None))
    strange = select(Stranger.instance_id).where(Stranger.revision > (after or 0))
    return sorted(session.scalars(union(placed, strange)))


def first_waiting(session: Session, run: Run) -> Attempt | None:
    """Its own, or else that of its first member or replica. One in the queue comes before one that is pending."""
    own = (Run.parent_id == run.id, Run.active) if run.is_sweep or run.is_service else (Run.id == run.id,)
    query = select(Attempt).join(Run).where(*own, *WAITING)
    return session.scalar(query.order_by(Attempt.not_before.is_not(None), Run.replica_num).limit(1))


def leaving_for(session: Session, project: str) -> dict[str, list[str]]:
    """For each attempt that others were preempted for, the names of those that have not ended."""
    found: dict[str, list[str]] = {}
    for attempt in session.scalars(_PREEMPTED, {"project": project}):
        found.setdefault(attempt.heir_id or "", []).append(attempt.run.full_name)
    return found


def deleted_run_ids(session: Session, after: int | None) -> list[str]:
    return list(session.scalars(select(Run.id).where(Run.revision > (after or 0), Run.deleted)))
