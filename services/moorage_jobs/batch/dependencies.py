"""Keeps a run waiting for others, and lets it go or ends it when they have ended."""

from sqlalchemy import select

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason, RunStatus
from moorage.errors import InvalidArgument, NotFound, Violation
from moorage.wire.queue_rules import next_time
from moorage_chassis.db.database import Transaction
from moorage_jobs import notices, progress, steering, store
from moorage_jobs.batch import conditions
from moorage_jobs.tables import Dependency, Run


def resolve(tx: Transaction, project: str, names: list[str]) -> list[Run]:
    upstreams = []
    for number, name in enumerate(names):
        try:
            upstreams.append(upstream := store.find_run(tx.session, project, name))
        except NotFound:
            problem = "is neither in the file nor a run of the project"
        else:
            problem = _unfit(upstream)
        if problem:
            raise InvalidArgument.of_spec(Violation(f"depends_on[{number}]", f"`{name[:60]}` {problem}"))
    return upstreams


def link(tx: Transaction, run: Run, upstreams: list[Run]) -> None:
    tx.session.flush()
    for number, upstream in enumerate(upstreams):
        tx.session.add(Dependency(run_id=run.id, number=number, upstream_id=upstream.id))
    tx.session.flush()  # a run's end looks for its dependents without flushing
    review(tx, run)


def review(tx: Transaction, run: Run) -> None:
    query = select(Run.name, Run.status).join(Dependency, Dependency.upstream_id == Run.id)
    rows = tx.session.execute(query.where(Dependency.run_id == run.id).order_by(Dependency.number))
    upstreams = [conditions.Upstream(*row, each.on) for row, each in zip(rows, run.spec.depends_on, strict=True)]
    gang = store.latest_gang(tx.session, run)
    if why := conditions.unmet(upstreams):
        if run.is_sweep:
            notices.end_run(tx, run, RunStatus.terminated, RunReason.dependency_unmet, why, tx.now)
        else:
            run.reason = RunReason.dependency_unmet
            progress.interrupt(tx, gang, AttemptReason.dependency_unmet, why)
    elif (awaits := conditions.awaited(upstreams)) != run.awaits:
        run.awaits = awaits
        if run.next_start_at:  # times that passed while it waited are skipped
            run.next_start_at = next_time(run.spec.schedule.cron, tx.now)
        if gang:
            steering.regate(tx, gang)


def _unfit(upstream: Run) -> str:
    if upstream.parent_id:
        return f"is part of `{upstream.name}`. Only a whole run can be depended on"
    if upstream.is_service or upstream.spec.HasField("schedule"):
        return f"is {'a service' if upstream.is_service else 'scheduled'}, so it goes on until it is stopped"
    return ""
