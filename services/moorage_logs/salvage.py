"""For a backup: the segments that were merged away while it was being taken."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Engine, select

from moorage.api.logs.v1.logs_pb2 import LogChunk
from moorage_logs import chunks
from moorage_logs.tables import Segment

SEGMENTS_AT_ONCE = 400


def merged_since(
    snapshot: Connection, live: Engine, read: Callable[[str], bytes | None]
) -> Iterator[tuple[str, bytes]]:
    """Yields the key and the content of each, cut out of what has replaced it.

    Ask after copying the blobs: a blob is deleted only after its row, so none that the copy has missed is overlooked.
    """
    query = select(Segment.attempt_id, Segment.start, Segment.stop, Segment.key)
    pages = snapshot.execute(
        query.order_by(Segment.attempt_id, Segment.stop), execution_options={"yield_per": SEGMENTS_AT_ONCE}
    )
    whole_key, whole = "", None
    for page in pages.partitions(SEGMENTS_AT_ONCE):
        for segment, key in _replacements(live, page):
            if key != whole_key:
                whole_key, whole = key, read(key)
            if whole is not None:
                yield segment.key, _part(LogChunk.FromString(whole), segment.start, segment.stop).SerializeToString()


def _replacements(live: Engine, page: Sequence[Any]) -> Iterator[tuple[Any, str]]:
    with live.connect() as connection:
        near = (
            Segment.attempt_id.in_({each.attempt_id for each in page}),
            Segment.stop.in_({each.stop for each in page}),
        )
        present = set(connection.scalars(select(Segment.key).where(*near)))
        found = [(each, _cover(connection, each)) for each in page if each.key not in present]
    return ((segment, key) for segment, key in found if key)


def _cover(connection: Connection, segment: Any) -> str | None:
    """None if the log has been deleted."""
    later = select(Segment.key, Segment.start).where(
        Segment.attempt_id == segment.attempt_id, Segment.stop >= segment.stop
    )
    row = connection.execute(later.order_by(Segment.stop).limit(1)).first()
    return row.key if row and row.start <= segment.start else None


def _part(whole: LogChunk, start: int, stop: int) -> LogChunk:
    rest = chunks.from_offset(whole, start)
    return LogChunk(offset=start, data=rest.data[: stop - start], marks=[m for m in rest.marks if m.offset < stop])
