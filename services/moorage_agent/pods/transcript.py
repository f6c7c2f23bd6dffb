"""A job's own bytes, once each, out of readings of its pod's log that overlap and have a time before each line."""

from __future__ import annotations

import re
from typing import NamedTuple

OPENING = b"moorage: the job starts\n"
"""The start script prints it, so that a log whose start has been rotated away can be told from a whole one."""
CUT = b"\n[moorage: the cluster has rotated or removed this log, so lines may be missing here]\n"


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
        self._to_skip = 0
        self._head: bytes | None = b""
        """The start of a line, until its time is whole. None in the rest of it."""

    def feed(self, data: bytes) -> bytes:
        pieces: list[bytes] = []
        *whole, rest = data.split(b"\n")
        for part in (*(line + b"\n" for line in whole), rest):
            text = part
            if self._head is not None:
                self._head += part
                stamp, space, text = self._head.partition(b" ")
                if not space or (self._is_seeking and not self._stamp and _may_become_opening(text)):
                    self._head = b"" if part.endswith(b"\n") else self._head
                    continue
                pieces.append(self._begin_line(stamp, text))
            self._head = b"" if part.endswith(b"\n") else None
            if not self._is_seeking:
                skipped = min(self._to_skip, len(text))
                self._to_skip, self._size = self._to_skip - skipped, self._size + len(text) - skipped
                pieces.append(text[skipped:])
        return b"".join(pieces)

    def finish(self) -> bytes:
        """For the last reading of a job that has ended."""
        return CUT if self._is_seeking else b""

    def _begin_line(self, stamp: bytes, text: bytes) -> bytes:
        is_first, self._is_first, note = self._is_first, False, b""
        if self._is_seeking and not self._stamp and text == OPENING:
            self._is_seeking, self._stamp, self.place = False, stamp, Place(stamp.decode(), -len(OPENING))
            self._to_skip = self._size + len(OPENING)
        elif self._is_seeking and stamp == self._stamp:
            self._is_seeking, self._to_skip = False, max(0, self._size - self.place.offset)
        elif self._is_seeking and is_first and stamp > self._stamp:
            self._is_seeking, self._size, note = False, self._size + len(CUT), CUT
        # Two streams may write their lines a little out of order.
        if not self._is_seeking and stamp > self._stamp:
            self._stamp, self.place = stamp, Place(stamp.decode(), self._size - self._to_skip)
        return note


def _may_become_opening(text: bytes) -> bool:
    return text != OPENING and OPENING.startswith(text)
