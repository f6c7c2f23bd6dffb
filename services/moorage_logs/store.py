"""Segments, in the blob store and in its index."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.logs.v1.logs_pb2 import LogChunk
from moorage.errors import NotFound
from moorage_chassis.blobs import BlobStore
from moorage_chassis.db.database import Transaction
from moorage_logs import chunks
from moorage_logs.tables import Log, Segment

PACKING_TOPIC = "packing"
PACK_AFTER = 64


def topic_of(attempt_id: str) -> str:
    return f"log:{attempt_id}"


def folder_of(log: Log) -> str:
    return f"{log.run_id}/{log.attempt_id}"


def check_kept(log: Log | None) -> None:
    if log and log.expired_at:
        message = f"That job's output was removed on {log.expired_at:%Y-%m-%d}, after the server's `keep_logs`."
        raise NotFound(message, reason="LOG_EXPIRED")


async def put_segment(blobs: BlobStore, log: Log, chunk: LogChunk) -> Segment:
    """Stores the blob, and returns the row that is still to be added."""
    segment = Segment(
        attempt_id=log.attempt_id,
        start=chunk.offset,
        stop=chunks.end_of(chunk),
        key=f"{folder_of(log)}/{chunk.offset}-{chunks.end_of(chunk)}",
        newlines=chunk.data.count(b"\n"),
        last_time_ns=max(mark.time.ToNanoseconds() for mark in chunk.marks),
    )
    await blobs.put(segment.key, chunk.SerializeToString())
    return segment


async def get_segment(blobs: BlobStore, segment: Segment) -> LogChunk:
    return LogChunk.FromString(await blobs.get(segment.key))


def append_segment(tx: Transaction, log: Log, segment: Segment, resume_point: bytes) -> int:
    """Returns the log's size. `log` is stored if it is new."""
    stored = tx.session.get(Log, log.attempt_id)
    check_kept(stored)
    if stored is None and not segment.start:
        tx.session.add(stored := log)
        tx.session.flush()
    if stored is None or stored.size != segment.start:
        return stored.size if stored else 0
    tx.session.add(segment)
    stored.size, stored.loose_segments = segment.stop, stored.loose_segments + 1
    stored.resume_point = resume_point
    tx.wake(topic_of(log.attempt_id))
    if stored.loose_segments == PACK_AFTER:
        tx.wake(PACKING_TOPIC)
    return stored.size


def size_of(session: Session, attempt_id: str) -> int:
    """Raises NotFound if the log has expired."""
    check_kept(log := session.get(Log, attempt_id))
    return log.size if log else 0


def segments_from(session: Session, attempt_id: str, offset: int, limit: int) -> Sequence[Segment]:
    query = select(Segment).where(Segment.attempt_id == attempt_id, Segment.stop > offset)
    return session.scalars(query.order_by(Segment.stop).limit(limit)).all()


def last_segment(session: Session, attempt_id: str) -> Segment | None:
    query = select(Segment).where(Segment.attempt_id == attempt_id)
    return session.scalar(query.order_by(Segment.stop.desc()).limit(1))


def offset_near_time(session: Session, attempt_id: str, time_ns: int) -> int:
    """Nothing before this offset was written at the time or later."""
    query = select(Segment.start).where(Segment.attempt_id == attempt_id, Segment.last_time_ns >= time_ns)
    start = session.scalar(query.order_by(Segment.stop).limit(1))
    return size_of(session, attempt_id) if start is None else start


def find_newline(session: Session, last: Segment, count_from_end: int) -> tuple[Segment, int] | None:
    """The segment that holds that newline, and which one it is there, also counted from the end."""
    query = select(Segment).where(Segment.attempt_id == last.attempt_id, Segment.stop <= last.stop)
    with session.scalars(query.order_by(Segment.stop.desc()).execution_options(yield_per=200)) as segments:
        for segment in segments:
            if segment.newlines >= count_from_end:
                return segment, count_from_end
            count_from_end -= segment.newlines
    return None


def delete_logs(tx: Transaction, run_ids: Sequence[str]) -> None:
    attempt_ids = select(Log.attempt_id).where(Log.run_id.in_(run_ids))
    tx.session.execute(delete(Segment).where(Segment.attempt_id.in_(attempt_ids)))
    tx.session.execute(delete(Log).where(Log.run_id.in_(run_ids)))
