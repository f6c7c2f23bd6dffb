"""A month's spend, against the budgets."""

import asyncio
import calendar
from datetime import UTC, datetime, timedelta
from typing import Any

from aiohttp import web

from moorage.api.ledger.v1.costs_pb2 import CostKey, CostKind, CostReport, GetCostReportRequest
from moorage.api.ledger.v1.costs_pb2_grpc import CostServiceStub
from moorage.api.ledger.v1.limits_pb2 import ListLimitsRequest
from moorage.api.ledger.v1.limits_pb2_grpc import LimitServiceStub
from moorage.errors import InvalidArgument
from moorage.wire.times import timestamp
from moorage_console.api import every
from moorage_console.charts import Chart, Values
from moorage_console.visit import Visit, page

KEYS = ("run", "user", "fleet", "backend")
KINDS = {CostKind.COST_KIND_RUNS: "Runs", CostKind.COST_KIND_IDLE: "Idle hosts", CostKind.COST_KIND_VOLUMES: "Volumes"}
LINES_SHOWN = 50
DAY = timedelta(days=1)


async def spend(visit: Visit) -> web.Response:
    """Months and days are UTC's, as budgets' are."""
    now, key = datetime.now(UTC), visit.choice("by", KEYS, "run")
    start = _month(visit.text("month") or f"{now:%Y-%m}")
    days = [start + DAY * number for number in range(calendar.monthrange(start.year, start.month)[1])]
    end = days[-1] + DAY

    def report(by: str, most: int) -> Any:
        request = GetCostReportRequest(
            project=visit.project, start_time=timestamp(start), end_time=timestamp(end), max_lines=most
        )
        request.group_by.append(CostKey.Value(f"COST_KEY_{by.upper()}"))
        return CostServiceStub(visit.api.channel).GetCostReport(request)

    daily, lines, limits = await asyncio.gather(
        report("day", len(days) * len(KINDS)),
        report(key, LINES_SHOWN),
        every(LimitServiceStub(visit.api.channel).ListLimits, ListLimitsRequest(project=visit.project), "limits"),
    )
    return await visit.show(
        "spend.html",
        start=start,
        earlier=f"{start - DAY:%Y-%m}",
        later=f"{end:%Y-%m}" if end <= now else "",
        chart=_chart(daily, days),
        report=lines,
        key=key,
        keys=KEYS,
        kinds=KINDS,
        limits=limits if start <= now < end else [],
        hours_left=(end - now) / timedelta(hours=1),
    )


def _month(text: str) -> datetime:
    try:
        start = datetime.strptime(text, "%Y-%m").replace(tzinfo=UTC)
    except ValueError:
        start = None
    if start is None or not 2000 <= start.year < 3000:
        raise InvalidArgument("`month` must be a month such as 2026-05.")
    return start


def _chart(report: CostReport, days: list[datetime]) -> Chart:
    costs = {(line.kind, line.day): round(line.cost, 4) for line in report.lines}
    series: dict[str, Values] = {
        label: [costs.get((kind, f"{day:%Y-%m-%d}"), 0) for day in days] for kind, label in KINDS.items()
    }
    return Chart("By day", "dollars", [day.timestamp() for day in days], series, bars=True)


routes = page("spend", spend)
