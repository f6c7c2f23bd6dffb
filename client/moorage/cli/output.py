"""How the CLI prints. Results go to stdout, and everything else to stderr."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TextIO

import click
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

if TYPE_CHECKING:
    from rich.console import Console

UNWRAPPED = 10_000

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Styled(NamedTuple):
    text: str
    style: str


Cell = str | Styled


def printable(text: str) -> str:
    """Text from a user or a host must not steer the terminal."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def say(text: str, colour: str | None = None) -> None:
    click.secho(printable(text), fg=colour, err=True)


def write_raw(stream: TextIO, data: bytes) -> None:
    """A signal cuts a write short, and an unbuffered stream would drop the rest."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(stream.fileno(), rest) :]


def as_json(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)


def print_json(message: Message) -> None:
    click.echo(json.dumps(as_json(message), indent=2))


def print_facts(facts: Mapping[str, Cell], *, err: bool = False) -> None:
    """Leaves out those that are empty."""
    print_table((row for row in facts.items() if row[1]), err=err)


def print_table(rows: Iterable[Sequence[Cell]], header: Sequence[str] = (), *, err: bool = False) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        cells = (Styled(cell, "") if isinstance(cell, str) else cell for cell in row)
        table.add_row(*(Text(printable(text), style) for text, style in cells))
    for column in table.columns:
        column.overflow = "fold"
    console = _console(err)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        click.echo(line.rstrip(), err=err)


class Show(Protocol):
    def __call__(self, text: str, /, *, lasting: bool = False) -> None: ...


@contextmanager
def progress(*, quiet_without_terminal: bool = False) -> Iterator[Show]:
    """On a terminal, one line with a spinner, below those that are `lasting`. Elsewhere a line for each step, where
    a step ends at a colon."""
    if sys.stderr.isatty():
        from rich.text import Text

        with _console(err=True).status("") as spinner:

            def spin(text: str, /, *, lasting: bool = False) -> None:
                if lasting:
                    spinner.console.print(Text(printable(text)))
                spinner.update(Text("" if lasting else printable(text)))

            yield spin
        return
    steps = [""]

    def show(text: str, /, *, lasting: bool = False) -> None:
        if ((step := text.partition(": ")[0]) != steps[-1] and not quiet_without_terminal) or lasting:
            steps.append(step)
            say(text)

    yield show


def _console(err: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=err, width=None if (sys.stderr if err else sys.stdout).isatty() else UNWRAPPED)
