"""Every change to a limit."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.ledger.v1.limits_pb2 import LimitSpec
from moorage.errors import NotFound
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_ledger import topics
from moorage_ledger.limits import budgets, usage
from moorage_ledger.tables import Handover, Limit

HEEDERS = ("instances", "jobs")


def put(tx: Transaction, project: str, spec: LimitSpec) -> None:
    """Its budget is judged at once, so that no allowance is ever handed over that leaves it out."""
    if (limit := tx.session.get(Limit, (project, spec.user))) is None:
        limit = Limit(project=project, user_name=spec.user, spec=LimitSpec(), told_percent=0)
        tx.session.add(limit)
    if limit.spec.budget != spec.budget:
        limit.told_percent = 0
    if budgets.stop_time(limit.spec, tx.now) != budgets.stop_time(spec, tx.now) or not spec.HasField("budget"):
        limit.spent_at = None  # work gets the whole of a new grace
    limit.spec = spec
    _note(tx, limit, f"Set to {budgets.terms_of(spec)}")
    _hand_over(tx, limit)
    if spec.HasField("budget"):
        spend = usage.spend_of(tx.session, project, tx.now, by_user=bool(spec.user))[spec.user]
        settle(tx, limit, budgets.standing_of(spec.budget, spend, tx.now).percent, tx.now)


def remove(tx: Transaction, project: str, user: str) -> None:
    if (limit := tx.session.get(Limit, (project, user))) is None:
        whose = f"The user `{user}` has no limit in the project" if user else "There is no limit on the project"
        raise NotFound(f"{whose} `{project}`.", reason="LIMIT_NOT_FOUND")
    _note(tx, limit, "Removed")
    _hand_over(tx, limit)
    tx.session.delete(limit)


def is_settled(limit: Limit, percent: int, now: datetime) -> bool:
    return percent <= _told(limit, now) and bool(limit.spent_at) == (percent == budgets.SPENT)


def settle(tx: Transaction, limit: Limit, percent: int, now: datetime) -> None:
    """Records that its budget has reached `percent`. Of thresholds that are passed together, the highest is told."""
    if percent > _told(limit, now):
        limit.told_percent, limit.told_for = percent, budgets.month_of(now)[0]
        _note(tx, limit, budgets.news_of(limit.project, limit.spec, percent), Occasion.budget)
    if bool(limit.spent_at) != (percent == budgets.SPENT):
        if limit.spent_at:
            _note(tx, limit, "Its budget has room again")
        limit.spent_at = None if limit.spent_at else tx.now
        _hand_over(tx, limit)


def allowances(session: Session) -> list[Allowance]:
    return [budgets.allowance_of(each.project, each.spec, each.spent_at) for each in session.scalars(select(Limit))]


def awaited(session: Session, revision: int) -> list[str]:
    """The services that lack the change of that revision."""
    rows = session.scalars(select(Handover).order_by(Handover.service))
    return [row.service for row in rows if row.confirmed < revision]


def _told(limit: Limit, now: datetime) -> int:
    return limit.told_percent if limit.told_for == budgets.month_of(now)[0] else 0


def _hand_over(tx: Transaction, limit: Limit) -> None:
    limit.revision = tx.revision
    for service in HEEDERS:
        tx.session.merge(Handover(service=service, wanted=tx.revision))
    tx.wake(topics.LIMITS, topics.SPEND)


def _note(
    tx: Transaction, limit: Limit, message: str, occasion: Occasion.Enum.ValueType = Occasion.unspecified
) -> None:
    name = limit.user_name or limit.project
    target = journal.Thing(limit.project, "limit", f"{limit.project}/{limit.user_name}", name)
    journal.note(tx, target, message, occasion=occasion)
