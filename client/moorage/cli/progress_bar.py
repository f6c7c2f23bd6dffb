"""How far a sweep has come, on stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.cli import describe_batch
from moorage.cli.output import printable, say
from moorage.sdk.client import WAITING

WIDTH = 20
USUAL_COLUMNS = 80
PLAIN_STEPS = 10
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """On a terminal, a last line that is drawn again. Elsewhere, a line for each tenth and each start or end of a wait.

    rich's would take over stdout, which must carry the jobs' bytes as they are.
    """

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._line = ""
        self._step: tuple[int, int] | None = None

    def show(self, sweep: Run) -> None:
        progress, ended = sweep.sweep, describe_batch.ended(sweep.sweep)
        is_waiting = sweep.status in WAITING and not progress.running
        text = sweep.status_message if is_waiting else describe_batch.tally(progress)
        if self._is_live:
            with self.lifted():
                self._line = printable(f"{sweep.name} {describe_batch.bar(progress, WIDTH)} {text}").replace("\n", " ")
        elif (step := (PLAIN_STEPS * ended // max(1, progress.total), is_waiting and sweep.status)) != self._step:
            self._step = step
            say(f"`{sweep.name}`: {text}.")

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Makes way for whole lines."""
        self.erase()
        yield
        if self._line:
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or USUAL_COLUMNS
            click.echo(self._line[: columns - 1], nl=False, err=True)

    def erase(self) -> None:
        if self._line:
            click.echo(_ERASE_LINE, nl=False, err=True)
