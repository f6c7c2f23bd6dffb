"""Decides where a budget stands, and what a limit allows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.ledger.v1.limits_pb2 import LimitSpec
from moorage.units import count_of, dollars, format_duration
from moorage.wire.times import timestamp

SPENT = 100
THRESHOLDS = (50, 80, SPENT)
HOUR = 3600
# A pass that came at the very moment could find the threshold a rounding error away.
MARGIN = timedelta(milliseconds=5)


class Span(NamedTuple):
    """A price that somebody pays for a time."""

    user: str
    price: float
    start: datetime
    end: datetime | None


@dataclass
class Spend:
    cost: float = 0
    rate: float = 0
    """In dollars an hour, now."""


class Standing(NamedTuple):
    percent: int
    """The highest threshold that is reached, or zero."""
    until: datetime
    """When that changes, at the present rate."""


def month_of(now: datetime) -> tuple[datetime, datetime]:
    start = now.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return start, (start + timedelta(days=32)).replace(day=1)


def add_up(spans: Iterable[Span], now: datetime) -> defaultdict[str, Spend]:
    """This month's, by user."""
    totals: defaultdict[str, Spend] = defaultdict(Spend)
    first = month_of(now)[0]
    for user, price, start, end in spans:
        totals[user].cost += price * max(0, ((end or now) - max(start, first)).total_seconds()) / HOUR
        totals[user].rate += 0 if end else price
    return totals


def taken_over(host: Span, job: Span) -> Iterable[Span]:
    """A job's user pays for its share, which is `job.price`, in place of whoever the host was rented for."""
    start, end = max(host.start, job.start), min(filter(None, (host.end, job.end)), default=None)
    yield Span(job.user, host.price * job.price, start, end)
    yield Span(host.user, -host.price * job.price, start, end)


def standing_of(budget: float, spend: Spend, now: datetime) -> Standing:
    percent = max((each for each in THRESHOLDS if max(0, spend.cost) >= budget * each / 100), default=0)
    until = month_of(now)[1]
    if percent < SPENT and spend.rate > 0:
        left = budget * min(each for each in THRESHOLDS if each > percent) / 100 - spend.cost
        until = now + timedelta(seconds=min(left / spend.rate * HOUR, (until - now).total_seconds()))
    return Standing(percent, until + MARGIN)


def allowance_of(project: str, spec: LimitSpec, spent_at: datetime | None) -> Allowance:
    allowance = Allowance(project=project, user=spec.user, stop_time=timestamp(stop_time(spec, spent_at)))
    if spec.HasField("gpus"):
        allowance.gpus = spec.gpus
    if spec.HasField("price"):
        allowance.price = spec.price
    if spent_at:
        allowance.spent = f"{_named(project, spec)} is spent"
    return allowance


def stop_time(spec: LimitSpec, spent_at: datetime | None) -> datetime | None:
    return spent_at + spec.stop_after.ToTimedelta() if spent_at and spec.HasField("stop_after") else None


def news_of(project: str, spec: LimitSpec, percent: int) -> str:
    if percent < SPENT:
        return f"{_named(project, spec)} is {percent}% spent"
    fate = f"is stopped in {_grace(spec)}" if spec.HasField("stop_after") else "goes on"
    return f"{_named(project, spec)} is spent. Nothing more is rented, and running work that costs money {fate}"


def terms_of(spec: LimitSpec) -> str:
    terms = {
        "gpus": count_of(spec.gpus, "GPU"),
        "price": f"{dollars(spec.price)} an hour",
        "budget": f"{dollars(spec.budget)} a month",
        "stop_after": f"and work is stopped {_grace(spec)} after that is spent",
    }
    return ", ".join(terms[field.name] for field, _ in spec.ListFields() if field.name in terms)


def _named(project: str, spec: LimitSpec) -> str:
    whose = f"the user `{spec.user}`" if spec.user else f"the project `{project}`"
    return f"The budget of {whose}, {dollars(spec.budget)} a month,"


def _grace(spec: LimitSpec) -> str:
    return format_duration(spec.stop_after.ToTimedelta())
