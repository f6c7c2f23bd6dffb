"""Writes and reads frames."""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from moorage.api.metrics.v1.agent_pb2 import Frame, PushSamplesRequest
from moorage.api.metrics.v1.internal_pb2 import Idleness
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Transaction
from moorage_metrics import frames
from moorage_metrics.policy import Policy
from moorage_metrics.tables import Latest, Recent, Relayed, Summary

IDLENESS = "idleness"
RELAY_LASTS = timedelta(minutes=10)
TICK = timedelta(microseconds=1)
EPOCH = datetime.fromtimestamp(0, UTC)
ROWS_AT_ONCE = 200
# No push is under way for this many seconds, so an earlier clock is that of a VM which was put back to a snapshot.
LATEST_REPEAT = 120

IDLE_FRAMES = select(Recent.instance_id, Recent.time, Recent.frame).where(Recent.has_idleness)


class Push(NamedTuple):
    instance_id: str
    arrived_at: datetime
    request: PushSamplesRequest


def add(tx: Transaction, pushes: Sequence[Push], policy: Policy) -> None:
    query = select(Latest.__table__).where(Latest.instance_id.in_({push.instance_id for push in pushes}))
    latest = {row.instance_id: row._asdict() for row in tx.session.execute(query)}
    known, rows = set(latest), list[dict[str, Any]]()
    for instance_id, arrived_at, request in pushes:
        host = latest.setdefault(instance_id, {"instance_id": instance_id, "boot_id": None, "time": EPOCH})
        if host["boot_id"] != request.boot_id or request.clock < host["frame"].clock - LATEST_REPEAT:
            host.update(boot_id=request.boot_id, frame=Frame())
        for frame in (each for each in request.frames if each.clock > host["frame"].clock):
            frames.add_rates(frame, host["frame"], policy.max_gap.total_seconds())
            age = min(max(0, request.clock - frame.clock), policy.keep_summaries.total_seconds())
            host.update(frame=frame, time=max(arrived_at - timedelta(seconds=age), host["time"] + TICK))
            is_idle = any(sample.idle_gpu_seconds for sample in frame.samples)
            rows.append({"instance_id": instance_id, "time": host["time"], "frame": frame, "has_idleness": is_idle})
            tx.wake(*[IDLENESS] * is_idle)
        if request.HasField("relay"):
            tx.session.merge(Relayed(instance_id=instance_id, time=arrived_at, relay=request.relay))
    for statement, values in (
        (insert(Recent).values(received_at=tx.now, revision=tx.revision), rows),
        (insert(Latest), [host for key, host in latest.items() if key not in known]),
        (update(Latest), [latest[key] for key in known]),
    ):
        if values:
            tx.session.execute(statement, values)


def frames_of(
    session: Session, instance_id: str, after: datetime, until: datetime
) -> Generator[tuple[datetime, Frame], None, None]:
    """Newest first, and read as they are needed."""
    for table in (Recent, Summary):
        query = select(table.time, table.frame).where(
            table.instance_id == instance_id, table.time > after, table.time <= until
        )
        with session.execute(query.order_by(table.time.desc()).execution_options(yield_per=ROWS_AT_ONCE)) as rows:
            yield from ((time, frame) for time, frame in rows)


def recent_frames(session: Session, instance_id: str, after: datetime) -> Iterable[Any]:
    """Newest first, and no summary, whose means would hide a moment of work."""
    query = select(Recent.time, Recent.frame).where(Recent.instance_id == instance_id, Recent.time > after)
    return session.execute(query.order_by(Recent.time.desc()))


def idleness_in(rows: Iterable[Any]) -> list[Idleness]:
    seconds: Counter[tuple[str, str, datetime]] = Counter()
    for instance_id, time, frame in rows:
        hour = time.replace(minute=0, second=0, microsecond=0)
        for sample in frame.samples:
            seconds[sample.attempt_id, instance_id, hour] += sample.idle_gpu_seconds
    return [
        Idleness(attempt_id=attempt_id, instance_id=instance_id, hour=timestamp(hour), gpu_seconds=amount)
        for (attempt_id, instance_id, hour), amount in seconds.items()
        if amount
    ]


def hosts_with_frames(session: Session, received_before: datetime) -> list[str]:
    return list(set(session.scalars(select(Recent.instance_id).where(Recent.received_at < received_before))))


def summarize(tx: Transaction, instance_ids: Sequence[str], received_before: datetime, step: timedelta) -> None:
    old = Recent.instance_id.in_(instance_ids), Recent.time < received_before, Recent.received_at < received_before
    query = select(Recent.instance_id, Recent.time, Recent.frame).where(*old).order_by(Recent.instance_id, Recent.time)
    summaries = []
    for _, group in groupby(tx.session.execute(query), lambda row: (row.instance_id, (row.time - EPOCH) // step)):
        rows = list(group)
        summaries.append({**rows[-1]._asdict(), "frame": frames.summary_of(row.frame for row in rows)})
    if summaries:
        tx.session.execute(insert(Summary), summaries)
        tx.session.execute(delete(Recent).where(*old), execution_options={"synchronize_session": False})


def expire(tx: Transaction, policy: Policy) -> None:
    for table, lasts in ((Summary, policy.keep_summaries), (Latest, policy.keep_summaries), (Relayed, RELAY_LASTS)):
        tx.session.execute(
            delete(table).where(table.time < tx.now - lasts), execution_options={"synchronize_session": False}
        )
