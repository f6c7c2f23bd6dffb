"""The record of what users hold and what runs have cost."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage_chassis.db.database import Transaction
from moorage_jobs import topics
from moorage_jobs.sharing.quotas import Meter
from moorage_jobs.sharing.shares import Load, Scope, Use
from moorage_jobs.tables import ATTEMPTS, Allowances, Attempt, Usage

HOUR = timedelta(hours=1)
FARTHEST_HOURS = 1_000_000

_USES = select(Usage.project, Usage.user_name, Usage.gpus, Usage.price, Usage.gpu_hours, Usage.as_of)
_USES_AFTER = _USES.where(Usage.revision > bindparam("after"))
_USES_IN = _USES.where(Usage.project == bindparam("project"))
_ALLOWANCES_AFTER = select(Allowances.given).where(Allowances.revision > bindparam("after"))


def begin(tx: Transaction, attempt: Attempt) -> None:
    _count(tx, attempt, Load(attempt.gpus, attempt.price))


def end(tx: Transaction, attempt: Attempt, held_for: timedelta) -> None:
    attempt.run.spent += attempt.price * (held_for / HOUR)
    _count(tx, attempt, Load(-attempt.gpus, -attempt.price))


def aim_at_max_cost(tx: Transaction, gang: Sequence[Attempt]) -> None:
    """Works out when the run will have cost it, if its nodes go on as they are."""
    run = gang[0].run
    held = [(each, each.placed_at) for each in gang if each.placed_at and not ATTEMPTS.is_final(each.status)]
    stop_at = None
    if run.spec.HasField("max_cost") and (rate := sum(each.price for each, _ in held)):
        left = run.spec.max_cost - run.spent - sum(each.price * ((tx.now - since) / HOUR) for each, since in held)
        stop_at = tx.now + HOUR * min(max(0, left) / rate, FARTHEST_HOURS)
    for attempt, _ in held:
        if attempt.stop_at != stop_at:
            attempt.stop_at, attempt.revision = stop_at, tx.revision
            tx.wake(topics.SCHEDULE)


def changed_uses(session: Session, after: int | None) -> dict[Scope, Use]:
    return _uses(session.execute(_USES_AFTER, {"after": after or 0}).all())


def changed_allowances(session: Session, after: int | None) -> Sequence[Allowance] | None:
    given = session.connection().scalar(_ALLOWANCES_AFTER, {"after": after or 0})
    return None if given is None else given.allowances


def meter_of(session: Session, project: str, now: datetime) -> Meter:
    uses = _uses(session.execute(_USES_IN, {"project": project}).all())
    return Meter(changed_allowances(session, None) or (), uses, now)


def _uses(rows: Sequence[Sequence[Any]]) -> dict[Scope, Use]:
    return {(project, user): Use(Load(gpus, price), *faded) for project, user, gpus, price, *faded in rows}


def _count(tx: Transaction, attempt: Attempt, change: Load) -> None:
    if not any(change):
        return
    project, user = attempt.project, attempt.run.user_name
    with tx.session.no_autoflush:  # or the attempt would be written twice, half changed and whole
        row = tx.session.info.get((project, user)) or tx.session.get(Usage, (project, user))
    if row is None:
        tx.session.add(row := Usage(project=project, user_name=user, gpus=0, price=0, gpu_hours=0, as_of=tx.now))
    (row.gpus, row.price), row.gpu_hours, row.as_of = Use(Load(row.gpus, row.price), row.gpu_hours, row.as_of).after(
        change, tx.now
    )
    row.revision = tx.revision
    tx.session.info[project, user] = row  # or the session would forget it before the next job
