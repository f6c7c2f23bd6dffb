"""How far a sweep has come, on stderr."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.cli import describe_batch
from moorage.cli.output import printable, say
from moorage.sdk.client import WAITING

WIDTH = 20
PLAIN_STEPS = 10
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """On a terminal, a last line that is drawn again. Elsewhere, a line for each tenth and for each new wait.

    rich's would take over stdout, which must carry the jobs' bytes as they are.
    """

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._line = ""
        self._step: tuple[int, str] | None = None

    def show(self, sweep: Run) -> None:
        progress = sweep.sweep
        is_waiting = not progress.running and sweep.status in WAITING
        wait = sweep.status_message if is_waiting and (sweep.held or not describe_batch.ended(progress)) else ""
        if self._is_live:
            line = f"{sweep.name} {describe_batch.bar(progress, WIDTH)} {wait or describe_batch.tally(progress)}"
            with self.lifted():
                self._line = printable(line).replace("\n", " ")
        elif (step := (PLAIN_STEPS * describe_batch.ended(progress) // max(1, progress.total), wait)) != self._step:
            self._step = step
            say(f"`{sweep.name}`: {wait or describe_batch.tally(progress)}.")

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Makes way for whole lines."""
        self.erase()
        yield
        if self._line:
            click.echo(self._line[: shutil.get_terminal_size().columns - 1], nl=False, err=True)

    def erase(self) -> None:
        if self._line:
            click.echo(_ERASE_LINE, nl=False, err=True)
