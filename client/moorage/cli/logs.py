"""`logs`, and the copying of output that `apply` shares with it."""

import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

import click

from moorage.api.logs.v1.logs_pb2 import LogChunk, LogEnd, ReadLogsResponse
from moorage.cli import describe, options
from moorage.cli.output import say, write_raw
from moorage.units import format_bytes
from moorage.wire.times import as_datetime


@click.command()
@options.run_argument("name")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run has ended.")
@click.option(
    "--since", metavar="WHEN", callback=options.moment, help="Start at a time, or a duration ago such as 10m."
)
@click.option("--tail", type=click.IntRange(0, options.MAX_COUNT), metavar="N", help="Start at the last N lines.")
@click.option("--offset", type=click.IntRange(0, sys.maxsize), default=0, metavar="N", help="Skip N bytes.")
@options.attempt
@click.option("-t", "--timestamps", is_flag=True, help="Put the time before each line.")
@options.job
@options.replica
@options.project
def logs(
    name: str,
    follow: bool,
    since: datetime | None,
    tail: int | None,
    offset: int,
    attempt: int | None,
    timestamps: bool,
    job: int,
    replica: int | None,
    project: str | None,
) -> None:
    """Print what a run wrote, byte for byte."""
    client = options.connect(project)
    run = client.services.replica(name, replica)
    number = attempt or describe.attempt_of(run).number
    while True:
        replies = client.read_logs(
            run.id, job=job, attempt=number, follow=follow, offset=offset, since=since, tail=tail
        )
        Printer(timestamps).copy(replies)
        if attempt or not follow or not client.has_next_attempt(run.id, number):
            return
        number, offset, tail = number + 1, 0, None
        say(f"Attempt {number} follows.")


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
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
            elif data := reply.chunk.data:
                with _ctrl_c_deferred():
                    write_raw(sys.stdout, b"".join(self._stamped(reply.chunk)) if self._timestamps else data)
                    self.offset, self._mid_line = reply.chunk.offset + len(data), not data.endswith(b"\n")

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
        if end.dropped:
            say(
                f"[The log is cut here, after {format_bytes(end.size)}. The job wrote {format_bytes(end.dropped)} "
                "more, past the server's `log_quota` or onto a full disk.]",
                "yellow",
            )
        if end.incomplete:
            say("[The log may go on: its host has not delivered the rest.]", "yellow")
