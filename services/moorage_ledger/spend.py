"""Keeps the times for which hosts, volumes and jobs are charged, and reports on them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import insert, or_, select, update
from sqlalchemy.orm import Session

from moorage.api.common.v1.events_pb2 import Charge, Event, JournalEntry
from moorage.api.ledger.v1.costs_pb2 import CostKind, CostLine, CostReport, GetCostReportRequest
from moorage.api.metrics.v1.internal_pb2 import Idleness
from moorage.wire.bounds import MAX_COST_LINES
from moorage.wire.times import as_datetime
from moorage_chassis.db.database import Transaction
from moorage_ledger import sharing, topics
from moorage_ledger.history import IDS_AT_ONCE, unknown
from moorage_ledger.tables import Charged, Holding, IdleTime, Tenure

DEFAULT_LINES = 1000
DECIMALS = 8


def record(tx: Transaction, entries: Sequence[JournalEntry]) -> None:
    if not (entries := unknown(tx.session, Charged.event_id, entries)):
        return
    tx.session.execute(insert(Charged), [{"event_id": entry.event.id} for entry in entries])
    ended = {entry.event.target.id for entry in entries if entry.charge.ended}
    holdings = {row.attempt_id: row for row in tx.session.scalars(select(Holding).where(Holding.attempt_id.in_(ended)))}
    for event, charge in ((entry.event, entry.charge) for entry in entries):
        if event.target.kind != "job":
            _change_price(tx.session, event, charge)
        elif not charge.ended:
            tx.session.add(holdings.setdefault(event.target.id, _holding(event, charge)))
        elif holding := holdings.get(event.target.id):
            holding.ended_at = as_datetime(charge.time)
        tx.wake(topics.SPEND)


def _holding(event: Event, charge: Charge) -> Holding:
    return Holding(
        attempt_id=event.target.id,
        project=event.project,
        instance_id=charge.instance_id,
        run_id=event.within.id,
        run=event.within.name,
        user_name=charge.user,
        share=charge.share,
        gpus=charge.gpus,
        began_at=as_datetime(charge.time),
    )


def _change_price(session: Session, event: Event, charge: Charge) -> None:
    time, target = as_datetime(charge.time), event.target
    if last := session.scalar(
        select(Tenure).where(Tenure.resource_id == target.id).order_by(Tenure.id.desc()).limit(1)
    ):
        time = max(time, last.ended_at or last.began_at)  # so that no moment is charged twice
        last.ended_at = last.ended_at or time
    if not charge.ended:
        tenure = Tenure(project=event.project, resource_id=target.id, fleet=event.within.name, began_at=time)
        tenure.volume = target.name if target.kind == "volume" else ""
        tenure.backend, tenure.price, tenure.gpus = charge.backend, charge.price, charge.gpus
        tenure.user_name = charge.user
        session.add(tenure)


def add_idleness(tx: Transaction, items: Sequence[Idleness]) -> None:
    for start in range(0, len(items), IDS_AT_ONCE):
        some = items[start : start + IDS_AT_ONCE]
        seconds = {(each.attempt_id, each.instance_id, as_datetime(each.hour)): each.gpu_seconds for each in some}
        near = IdleTime.attempt_id.in_([key[0] for key in seconds]), IdleTime.hour >= min(key[2] for key in seconds)
        known = {tuple(row[:3]): row[3] for row in tx.session.execute(select(IdleTime.__table__).where(*near))}
        for statement, is_known in ((update(IdleTime), True), (insert(IdleTime), False)):
            if rows := [
                _idle_row(key, amount + known.get(key, 0))
                for key, amount in seconds.items()
                if (key in known) == is_known
            ]:
                tx.session.execute(statement, rows)


def _idle_row(key: tuple[str, str, datetime], gpu_seconds: float) -> dict[str, Any]:
    return {"attempt_id": key[0], "instance_id": key[1], "hour": key[2], "gpu_seconds": gpu_seconds}


def report(session: Session, request: GetCostReportRequest, now: datetime) -> CostReport:
    start = as_datetime(request.start_time)
    end = min(now, as_datetime(request.end_time)) if request.HasField("end_time") else now

    def overlapping(table: type[Tenure] | type[Holding]) -> list[Any]:
        return [
            table.project == request.project,
            or_(table.ended_at.is_(None), table.ended_at > start),
            table.began_at < end,
        ]

    held, owned = overlapping(Holding), overlapping(Tenure)
    if request.run_ids:  # by themselves, so that their index is the one that is used
        held = [Holding.run_id.in_(request.run_ids)]
        owned = [Tenure.resource_id.in_(select(Holding.instance_id).where(*held))]
    tenures = [
        sharing.Tenure(row.resource_id, row.volume, row.fleet, row.backend, row.price, row.gpus, *_span(row, now))
        for row in session.execute(select(Tenure.__table__).where(*owned))
        if row.project == request.project
    ]
    question = sharing.Question(
        set(request.group_by), start.timestamp(), end.timestamp(), request.utc_offset_minutes * 60
    )
    lines = sharing.share_out(tenures, _holdings(session, held, start, now), question)
    if request.run_ids:
        lines = {line: amount for line, amount in lines.items() if line.kind == CostKind.COST_KIND_RUNS}
    return _as_report(lines, min(request.max_lines or DEFAULT_LINES, MAX_COST_LINES))


def _holdings(session: Session, conditions: list[Any], start: datetime, now: datetime) -> Iterable[sharing.Holding]:
    idle: defaultdict[str, dict[float, float]] = defaultdict(dict)
    own = (IdleTime.attempt_id == Holding.attempt_id) & (IdleTime.instance_id == Holding.instance_id)
    query = select(IdleTime.attempt_id, IdleTime.hour, IdleTime.gpu_seconds).join(Holding, own)
    for attempt_id, hour, seconds in session.execute(
        query.where(*conditions, IdleTime.hour > start - timedelta(hours=1))
    ):
        idle[attempt_id][hour.timestamp()] = seconds
    for row in session.execute(select(Holding.__table__).where(*conditions)):
        whose = row.instance_id, row.run_id, row.run, row.user_name
        yield sharing.Holding(*whose, row.share, row.gpus, *_span(row, now), idle.get(row.attempt_id, {}))


def _span(row: Any, now: datetime) -> tuple[float, float]:
    return row.began_at.timestamp(), (row.ended_at or now).timestamp()


def _as_report(amounts: dict[sharing.Line, sharing.Amount], most: int) -> CostReport:
    total, lines = sharing.Amount(), []
    for line, amount in amounts.items():
        total.add(amount.cost, amount.gpu_hours, amount.idle_gpu_hours)
        figures = _rounded(amount)
        if line.kind == CostKind.COST_KIND_RUNS or any(figures.values()):
            lines.append(CostLine(**line._asdict(), **figures))
    lines.sort(key=lambda line: (-line.cost, -line.gpu_hours, line.run))
    kept = sorted(lines[:most], key=lambda line: line.day)
    return CostReport(lines=kept, total=CostLine(**_rounded(total)), lines_left_out=len(lines) - len(kept))


def _rounded(amount: sharing.Amount) -> dict[str, Any]:
    """What is left of a host that was never idle is a rounding error, and may be below zero."""
    return {name: max(0, round(getattr(amount, name), DECIMALS)) for name in ("cost", "gpu_hours", "idle_gpu_hours")}
