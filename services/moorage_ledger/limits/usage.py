"""Reads what a project and its users have, and have spent this month."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import chain

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session

from moorage.api.ledger.v1.limits_pb2 import Usage
from moorage.wire.backends import OWN_HOSTS
from moorage_ledger.limits import budgets
from moorage_ledger.limits.budgets import Span, Spend
from moorage_ledger.spend import DECIMALS
from moorage_ledger.tables import Holding, Tenure

WHOLE_PROJECT = ""


def spend_of(session: Session, project: str, now: datetime, *, by_user: bool) -> defaultdict[str, Spend]:
    """The project's own needs none of its jobs, of which there may be very many."""
    query = select(Tenure.resource_id, Tenure.user_name, Tenure.price, Tenure.began_at, Tenure.ended_at)
    query = query.where(Tenure.project == project, Tenure.price > 0, _is_of_month(Tenure, now))
    hosts: defaultdict[str, list[Span]] = defaultdict(list)
    for resource_id, user, price, start, end in session.execute(query):
        hosts[resource_id].append(Span(user, price, start, end))

    def moves() -> Iterator[Span]:
        jobs = select(Holding.instance_id, Holding.user_name, Holding.share, Holding.began_at, Holding.ended_at)
        priced = Holding.instance_id.in_(query.with_only_columns(Tenure.resource_id))
        for host_id, user, share, start, end in session.execute(
            jobs.where(Holding.project == project, _is_of_month(Holding, now), priced)
        ):
            for host in hosts[host_id]:
                yield from budgets.taken_over(host, Span(user, share, start, end))

    spans = list(chain.from_iterable(hosts.values()))
    totals = budgets.add_up(chain(spans, moves()) if by_user and spans else (), now)
    totals[WHOLE_PROJECT] = budgets.add_up((span._replace(user=WHOLE_PROJECT) for span in spans), now)[WHOLE_PROJECT]
    return totals


def usage_of(session: Session, project: str, now: datetime, *, by_user: bool) -> defaultdict[str, Usage]:
    uses: defaultdict[str, Usage] = defaultdict(Usage)
    present = and_(Tenure.project == project, Tenure.ended_at.is_(None))
    for tenure in session.scalars(select(Tenure).where(present, Tenure.backend.not_in(OWN_HOSTS))):
        for user in {WHOLE_PROJECT, tenure.user_name}:
            uses[user].rented_gpus += tenure.gpus
            uses[user].rented_price += tenure.price
    jobs = select(Holding.user_name, Holding.gpus, Holding.share * Tenure.price)
    jobs = jobs.outerjoin(Tenure, and_(present, Tenure.resource_id == Holding.instance_id))
    for owner, gpus, price in session.execute(jobs.where(Holding.project == project, Holding.ended_at.is_(None))):
        for user in {WHOLE_PROJECT, owner}:
            uses[user].held_gpus += gpus
            uses[user].held_price += price or 0
    for user, spend in spend_of(session, project, now, by_user=by_user).items():
        uses[user].month_cost, uses[user].rate = spend.cost, spend.rate
    for use in uses.values():
        for name in ("held_price", "rented_price", "month_cost", "rate"):
            setattr(use, name, max(0, round(getattr(use, name), DECIMALS)))
    return uses


def _is_of_month(table: type[Tenure] | type[Holding], now: datetime) -> ColumnElement[bool]:
    return or_(table.ended_at.is_(None), table.ended_at > budgets.month_of(now)[0])
