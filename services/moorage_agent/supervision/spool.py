"""A job's output on its host: the bytes in one file, and when they came in another."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from bisect import bisect_right
from contextlib import suppress
from typing import NamedTuple

from moorage_agent.supervision.folder import AttemptFolder

MARK = struct.Struct("<qq")
MARK_INTERVAL_NS = 10_000_000
MAX_MARKS = 10_000
PUNCH_HOLE_KEEP_SIZE = 3
BLOCK_SIZE = 1 << 20


class Mark(NamedTuple):
    offset: int
    time_ns: int


class SpoolWriter:
    def __init__(self, folder: AttemptFolder, quota: int) -> None:
        self._output = folder.output.open("ab", buffering=0)
        self._times = folder.times.open("ab", buffering=0)
        self._quota = quota
        self._size = self._output.tell()
        self._marked_at = 0
        self.dropped = 0

    def write(self, data: bytes) -> None:
        """After the first byte that is dropped, all are, so that the log has one cut and no holes."""
        written = 0
        if not self.dropped and (kept := data[: max(0, self._quota - self._size)]):
            with suppress(OSError):  # a full disk
                if self._mark():
                    written = self._output.write(kept)
        self._size += written
        self.dropped += len(data) - written

    def sync(self) -> None:
        with suppress(OSError):
            for file in (self._times, self._output) if self._size else ():
                os.fdatasync(file)

    def close(self) -> None:
        self._output.close()
        self._times.close()

    def _mark(self) -> bool:
        """Comes before the bytes, so that a reader never finds bytes without a time."""
        now = time.time_ns()
        if 0 <= now - self._marked_at < MARK_INTERVAL_NS:
            return True
        self._marked_at = now
        return self._times.write(MARK.pack(self._size, now)) == MARK.size


def spooled_size(folder: AttemptFolder) -> int:
    return folder.output.stat().st_size if folder.output.exists() else 0


def free_spool(folder: AttemptFolder, stored: int) -> None:
    """Gives the disk back what the server has. The last byte stays, so that `first_kept` finds it."""
    with suppress(FileNotFoundError), folder.output.open("r+b") as output:
        size = ctypes.c_int64(max(0, stored - 1) // BLOCK_SIZE * BLOCK_SIZE)
        ctypes.CDLL(None).fallocate(output.fileno(), PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), size)


def first_kept(folder: AttemptFolder) -> int:
    with suppress(OSError), folder.output.open("rb") as output:  # it is missing or empty
        return os.lseek(output.fileno(), 0, os.SEEK_DATA) // BLOCK_SIZE * BLOCK_SIZE
    return 0


def read_spool(folder: AttemptFolder, offset: int, size: int) -> tuple[bytes, list[Mark]]:
    """Up to `size` bytes and their marks, of which the first is at `offset`."""
    with folder.output.open("rb") as output, folder.times.open("rb") as times:
        data = os.pread(output.fileno(), size, offset)

        def marks_from(index: int, count: int) -> list[Mark]:
            records = os.pread(times.fileno(), count * MARK.size, index * MARK.size)
            return [Mark(*fields) for fields in MARK.iter_unpack(records[: len(records) // MARK.size * MARK.size])]

        indexes = range(os.fstat(times.fileno()).st_size // MARK.size)
        first = max(0, bisect_right(indexes, offset, key=lambda index: marks_from(index, 1)[0].offset) - 1)
        marks = marks_from(first, MAX_MARKS + 1) or [Mark(0, time.time_ns())]  # a power cut may have lost them
    if len(marks) > MAX_MARKS:
        data = data[: marks[-1].offset - offset]
    later = (mark for mark in marks if offset < mark.offset < offset + len(data))
    return data, [Mark(offset, marks[0].time_ns), *later]
