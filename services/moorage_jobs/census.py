"""Runs and jobs, as metrics know them."""

from collections import Counter
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.internal_pb2 import PlacedJob
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, RunStatus
from moorage.wire.times import timestamp
from moorage_jobs.tables import ATTEMPTS, Attempt, Run, Tally

_PLACED = (
    select(
        *(Attempt.id, Attempt.status, Attempt.project, Attempt.job_num, Attempt.placement),
        *(Attempt.queued_at, Attempt.renting_since, Attempt.placed_at, Attempt.started_at, Attempt.run_id),
        *(Run.parent_id, Run.name, Run.user_name, Run.type, Run.replica_num, Run.spec),
    )
    .join(Run)
    .where(Attempt.placed_at.is_not(None))
)
_HAS_HOST = [status for status in ATTEMPTS.moves if status != AttemptStatus.submitted]
_RUN_COUNTS = {
    "dstack_run_count": None,
    "dstack_run_count_terminated": RunStatus.terminated,
    "dstack_run_count_failed": RunStatus.failed,
    "dstack_run_count_done": RunStatus.done,
}


def placed_jobs(session: Session, after: int | None) -> list[PlacedJob]:
    changed = Attempt.status.in_(_HAS_HOST) if after is None else Attempt.revision > after
    return [
        PlacedJob(
            attempt_id=row.id,
            status=row.status,
            finished=ATTEMPTS.is_final(row.status),
            project=row.project,
            user=row.user_name,
            run_id=row.parent_id or row.run_id,
            run_name=row.name,
            run_type=row.type,
            job_num=row.job_num,
            replica_num=row.replica_num,
            placement=row.placement,
            utilization_policy=row.spec.utilization_policy if row.spec.HasField("utilization_policy") else None,
            queue_time=timestamp(row.queued_at),
            rent_time=timestamp(row.renting_since),
            place_time=timestamp(row.placed_at),
            start_time=timestamp(row.started_at),
        )
        for row in session.execute(_PLACED.where(changed))
    ]


def count(session: Session, now: datetime) -> list[Metric]:
    keys = Run.project, Run.user_name, Run.type, Run.status
    query = select(*keys, func.count(), func.sum(Run.retries)).where(Run.parent_id.is_(None)).group_by(*keys)
    purged = select(Tally.project, Tally.user_name, Tally.type, Tally.status, Tally.runs, Tally.retries)
    runs, retries = {name: Counter[tuple[str, str]]() for name in _RUN_COUNTS}, Counter[tuple[str, str]]()
    for project, user, kind, status, amount, retried in session.execute(query.union_all(purged)):
        retries[project, kind] += int(retried)
        for name, wanted in _RUN_COUNTS.items():
            runs[name][project, user] += int(amount) * (wanted in (None, status))
    by_user = "dstack_project_name", "dstack_user_name"
    return [
        *(_counter(name, _help_of(status), by_user, runs[name]) for name, status in _RUN_COUNTS.items()),
        _counter(
            "dstack_pending_runs", "Times that a run has waited for a retry.", ("project_name", "run_type"), retries
        ),
        *_queues(session, {project for project, _ in retries}, now),
    ]


def _help_of(status: RunStatus.Enum.ValueType | None) -> str:
    return f"Runs that have ended as {RunStatus.Enum.Name(status)}." if status else "Runs that were submitted."


def _counter(name: str, text: str, labels: tuple[str, str], counts: Counter[tuple[str, str]]) -> Metric:
    family = CounterMetricFamily(name, text, labels=labels)
    for values, amount in counts.items():
        family.add_metric(values, amount)
    return family


def _queues(session: Session, projects: set[str], now: datetime) -> list[Metric]:
    queued = Attempt.status == AttemptStatus.submitted, Attempt.job_num == 0, Attempt.not_before.is_(None)
    query = select(Attempt.project, func.count(), func.min(Attempt.queued_at)).where(*queued).group_by(Attempt.project)
    found = {project: (amount, since) for project, amount, since in session.execute(query)}
    depth = GaugeMetricFamily("moorage_queue_runs", "Runs and replicas that wait for a host.", labels=["project"])
    wait = GaugeMetricFamily("moorage_queue_wait_seconds", "How long the oldest of them has.", labels=["project"])
    for project in projects:
        amount, since = found.get(project, (0, now))
        depth.add_metric([project], amount)
        wait.add_metric([project], max(0, (now - since).total_seconds()))
    return [depth, wait]
