"""Copies jobs' output to stdout."""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import click

from moorage.api.logs.v1.logs_pb2 import LogChunk, LogEnd, ReadLogsResponse
from moorage.cli.output import Styled, say, write_raw
from moorage.units import format_bytes
from moorage.wire.times import as_datetime

LONGEST_LINE = 1 << 16


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Until a chunk is written whole, so that output can resume after it. A second Ctrl-C does not wait."""
    pressed = []

    def note(*_: object) -> None:
        pressed.append(signal.signal(signal.SIGINT, usual))

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if pressed:
        signal.raise_signal(signal.SIGINT)


class Printer:
    """Copies one attempt's output to stdout."""

    def __init__(self, timestamps: bool = False) -> None:
        self._timestamps = timestamps
        self._mid_line = False
        self.offset = 0

    def copy(self, replies: Iterable[ReadLogsResponse]) -> None:
        for reply in replies:
            if reply.HasField("end"):
                self._note_end(reply.end)
            elif reply.chunk.data:
                self._take(reply.chunk)

    def _take(self, chunk: LogChunk) -> None:
        with ctrl_c_deferred():
            write_raw(sys.stdout, self._bytes_of(chunk))

    def _bytes_of(self, chunk: LogChunk) -> bytes:
        data = b"".join(self._stamped(chunk)) if self._timestamps else chunk.data
        self.offset, self._mid_line = chunk.offset + len(chunk.data), not data.endswith(b"\n")
        return data

    def _stamped(self, chunk: LogChunk) -> Iterator[bytes]:
        ends = [*(mark.offset - chunk.offset for mark in chunk.marks[1:]), len(chunk.data)]
        data = chunk.data
        for mark, end in zip(chunk.marks, ends, strict=True):
            stamp = as_datetime(mark.time).astimezone().isoformat(timespec="milliseconds").encode() + b" "
            for line in re.findall(rb"[^\n]*\n|[^\n]+", data[mark.offset - chunk.offset : end]):
                yield line if self._mid_line else stamp + line
                self._mid_line = not line.endswith(b"\n")

    def _note_end(self, end: LogEnd) -> None:
        if self._mid_line and sys.stdout.isatty():
            click.echo(err=True)
        for note in _notes_on(end):
            say(note, "yellow")


class LinePrinter(Printer):
    """Hands on whole lines with a label, so that several jobs do not cut into each other. Any thread may use it."""

    def __init__(
        self, label: str, write: Callable[[bytes], None], tell: Callable[[Styled], None], timestamps: bool = False
    ) -> None:
        super().__init__(timestamps)
        self._label = label
        self._write = write
        self._tell = tell
        self._rest = b""

    def copy(self, replies: Iterable[ReadLogsResponse]) -> None:
        super().copy(replies)
        self._finish_line()

    def _take(self, chunk: LogChunk) -> None:
        *lines, self._rest = (self._rest + self._bytes_of(chunk)).split(b"\n")
        self._write_lines(lines)
        if len(self._rest) > LONGEST_LINE:
            self._finish_line()

    def _note_end(self, end: LogEnd) -> None:
        self._finish_line()
        for note in _notes_on(end):
            self._tell(Styled(self._label + note, "yellow"))

    def _finish_line(self) -> None:
        self._write_lines([self._rest] * bool(self._rest))
        self._rest = b""

    def _write_lines(self, lines: list[bytes]) -> None:
        if lines:
            self._write(b"".join(self._label.encode() + line + b"\n" for line in lines))


def _notes_on(end: LogEnd) -> Iterator[str]:
    if end.dropped:
        yield (
            f"[The log is cut here, after {format_bytes(end.size)}. The job wrote {format_bytes(end.dropped)} "
            "more, past the server's `log_quota` or onto a full disk.]"
        )
    if end.incomplete:
        yield "[The log may go on: its host has not delivered the rest.]"
