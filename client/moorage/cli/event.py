"""`event`."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.cli import describe, options, output
from moorage.cli.output import printable, say
from moorage.wire.events import KINDS, WHOLES
from moorage.wire.times import timestamp

DEFAULT_LAST = 100
_SUBJECT_FLAGS = {
    **{("target", kind): f"Events of the {kind} itself." for kind in KINDS if kind not in ("order", "token", "key")},
    **{("within", kind): f"Events of the {kind} and of all its parts." for kind in WHOLES},
}


def _subject_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for (how, kind), text in reversed(_SUBJECT_FLAGS.items()):
        command = click.option(f"--{how}-{kind}", multiple=True, metavar="NAME", help=text)(command)
    return command


@click.command()
@click.argument("verb", type=click.Choice(["list"]), required=False, expose_value=False, metavar="[list]")
@click.option("-w", "-f", "--watch", "--follow", "follow", is_flag=True, help="Go on with new events as they come.")
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0, options.MAX_COUNT),
    metavar="N",
    help="The newest N.  [default: 100, or all with --since]",
)
@click.option(
    "--since", metavar="WHEN", callback=options.moment, help="Start at a time, or a duration ago such as 10m."
)
@options.until
@click.option("--user", "users", multiple=True, metavar="NAME", help="What that user did.")
@click.option(
    "--include-target-type",
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice(KINDS),
    help="Only that kind of target.",
)
@_subject_flags
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@options.project
def event(
    follow: bool,
    last: int | None,
    since: datetime | None,
    until: datetime | None,
    users: tuple[str, ...],
    kinds: tuple[str, ...],
    as_json: bool,
    project: str | None,
    **subjects: tuple[str, ...],
) -> None:
    """Show who did what, and every change of status.

    Filters may be repeated, and take ids as well as names. An instance is a host.
    """
    options.check_span(since, until)
    if follow and until:
        raise click.UsageError("Give either --watch or --until.")
    wanted = EventFilter(actors=users, kinds=kinds, start_time=timestamp(since), end_time=timestamp(until))
    for how, kind in _SUBJECT_FLAGS:
        (wanted.targets if how == "target" else wanted.within).extend(
            f"{kind}/{name}" for name in subjects[f"{how}_{kind}"]
        )
    each = None
    most = DEFAULT_LAST if last is None and not since else last
    for each in options.connect(project).ledger.events(wanted, last=most, follow=follow):
        click.echo(json.dumps(output.as_json(each)) if as_json else _line(each))
    if each is None and not as_json:
        say("No event matches.")


def _line(each: Event) -> str:
    """Not a table, whose columns would move while it is followed."""
    cells = (f"{each.target.kind} {each.target.name}", each.status, each.actor or "-", each.message)
    target, status, actor, message = (printable(cell).replace("\n", "\\n") for cell in cells)
    when = click.style(describe.local_time(each.time), dim=True)
    return f"{when}  {actor:<8}  {click.style(f'{target:<24}', bold=True)}  {status:<12}  {message}"
