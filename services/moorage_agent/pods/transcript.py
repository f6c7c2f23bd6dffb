"""A job's own bytes, once each, out of readings of its pod's log that overlap and have a time before each line."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import NamedTuple

OPENING = b"moorage: the job starts\n"
"""The start script prints it, so that a log whose start has been rotated away can be told from a whole one."""
CUT = b"\n[moorage: the cluster has rotated or removed this log, so lines may be missing here]\n"
LONGEST_STAMP = 40
FLOOD = 100_000
SMALLEST_FILE = 3_000_000
SHORTEST_SKIP = timedelta(seconds=2)
SECOND = len("2026-01-01T00:00:00")

_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(Z|[+-]\d\d:\d\d)")


class Place(NamedTuple):
    """The latest time that a line has had, and the offset in the output of the first line with that time."""

    stamp: str = ""
    offset: int = 0

    @property
    def second(self) -> str:
        """The finest that the cluster can start a reading at."""
        return re.sub(r"\.\d+", "", self.stamp)


class Reading:
    """One reply of the cluster's, from the second of `place` on. `size` is how much output there is already."""

    def __init__(self, place: Place, size: int, *, has_opening: bool) -> None:
        self.place = place
        self._size = size
        self._stamp = place.stamp.encode()
        self._is_seeking = bool(place.stamp) or has_opening
        self._is_first = True
        self._is_stray = False
        """The line has no time: it is the rest of a long one that began before the reading did, or not the job's."""
        self._flood = self._in_second = 0
        """How much the log has grown since it was last slow, and in its latest second."""
        self._to_skip = 0
        self._head: bytes | None = b""
        """The start of a line, until its time is whole. None in the rest of it."""

    def feed(self, data: bytes) -> bytes:
        pieces: list[bytes] = []
        *whole, rest = data.split(b"\n")
        for part in (*(line + b"\n" for line in whole), rest):
            text, is_whole = part, part.endswith(b"\n")
            if self._head is not None:
                self._head += part
                stamp, space, text = self._head.partition(b" ")
                is_short = not space and len(stamp) < LONGEST_STAMP
                if not is_whole and (is_short or (self._is_seeking and not self._stamp and _may_become_opening(text))):
                    continue
                self._is_stray = not _STAMP.fullmatch(stamp)
                pieces.append(b"" if self._is_stray else self._begin_line(stamp, text))
                self._is_first = False
            self._head = b"" if is_whole else None
            if not (self._is_seeking or self._is_stray):
                skipped = min(self._to_skip, len(text))
                self._to_skip, self._size = self._to_skip - skipped, self._size + len(text) - skipped
                pieces.append(text[skipped:])
        return b"".join(pieces)

    @property
    def has_failed(self) -> bool:
        """A kubelet puts its own errors at the end of the log."""
        return bool(self._head) or (self._is_stray and self._head is None)

    def finish(self) -> bytes:
        """For the last reading of a job that has ended."""
        return CUT if self._is_seeking else b""

    def _has_skipped(self, stamp: bytes) -> bool:
        """A kubelet that falls behind goes from a rotated file straight to the newest. A flood then seems to pause."""
        if stamp[:SECOND] <= self._stamp[:SECOND]:
            return False
        was_flooding = self._flood >= SMALLEST_FILE
        gap = _time_of(stamp) - _time_of(self._stamp or stamp)
        self._flood *= gap < SHORTEST_SKIP and self._in_second >= FLOOD
        self._in_second = 0
        return was_flooding and gap >= SHORTEST_SKIP

    def _begin_line(self, stamp: bytes, text: bytes) -> bytes:
        note = b""
        if self._is_seeking and not self._stamp and text == OPENING:
            self._is_seeking, self._stamp, self.place = False, stamp, Place(stamp.decode(), -len(OPENING))
            self._to_skip = self._size + len(OPENING)
        elif self._is_seeking and stamp == self._stamp:
            self._is_seeking, self._to_skip = False, max(0, self._size - self.place.offset)
        elif self._is_seeking and stamp > self._stamp and (self._is_first or stamp[:SECOND] > self._stamp[:SECOND]):
            self._is_seeking, self._size, note = False, self._size + len(CUT), CUT
        elif not (self._is_seeking or self._to_skip) and self._has_skipped(stamp):
            self._size, note = self._size + len(CUT), CUT
        self._flood, self._in_second = self._flood + len(stamp + text), self._in_second + len(stamp + text)
        # Two streams may write their lines a little out of order.
        if not self._is_seeking and stamp > self._stamp:
            self._stamp, self.place = stamp, Place(stamp.decode(), self._size - self._to_skip)
        return note


def _time_of(stamp: bytes) -> datetime:
    return datetime.fromisoformat(stamp[:SECOND].decode())


def _may_become_opening(text: bytes) -> bool:
    return text != OPENING and OPENING.startswith(text)
