"""What several commands share."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from typing import Any, TypeVar

import click

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.cli.output import say
from moorage.errors import MoorageError
from moorage.sdk.client import Client
from moorage.sdk.servers import EMBEDDED

Command = TypeVar("Command", bound=Callable[..., Any])

MAX_COMPLETIONS = 200
MAX_COUNT = (1 << 31) - 1
MAX_PIPED = 1 << 20
WATCH_INTERVAL = 1.0

project = click.option(
    "--project", metavar="[SERVER/]NAME", help="The project.  [default: $MOORAGE_PROJECT, or the one you chose]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the API's reply as JSON.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
job = click.option("--job", type=click.IntRange(0, 999), default=0, metavar="RANK", help="A node other than the first.")
replica = click.option(
    "--replica", type=click.IntRange(0), metavar="N", help="Which of a service's.  [default: its oldest live one]"
)
attempt = click.option(
    "--attempt", type=click.IntRange(1, MAX_COUNT), metavar="N", help="An attempt other than the latest."
)
host = click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where forwarded ports listen.")


def connect(project: str | None) -> Client:
    client = click.get_current_context().with_resource(Client(project=project, notify=say))
    if client.profile.name != EMBEDDED:
        from moorage.cli.versions import warn_if_newer

        warn_if_newer(client)
    return client


def listing_group(documented: Callable[[], None]) -> click.Group:
    """A group that runs its command `list` when it is given no other."""
    return _ListingGroup(documented.__name__, help=documented.__doc__)


class _ListingGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        for flag, word in pairwise(args if is_bare else ()):
            if word in self.commands and flag != "--project":
                raise click.UsageError(f"Put flags after `{word}`.", ctx)
        return super().parse_args(ctx, ["list", *args] if is_bare and not ctx.resilient_parsing else args)


def run_argument(name: str, **settings: Any) -> Callable[[Command], Command]:
    metavar = "RUN..." if settings.get("nargs") == -1 else "RUN"
    return click.argument(name, metavar=metavar, shell_complete=run_names, **{"required": True, **settings})


def find_runs(client: Client, names: tuple[str, ...]) -> list[Run]:
    """All of them first, so that a mistyped name changes nothing."""
    return list({run.id: run for run in map(client.get, names)}.values())


def check_json_is_detached(*, as_json: bool, detach: bool) -> None:
    if as_json and not detach:
        raise click.UsageError("--json needs --detach, since stdout otherwise carries the job's output.")


def moment(ctx: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    from moorage.config.quantities import parse_duration

    epoch = datetime.fromtimestamp(0, UTC)
    try:
        if "-" in text:
            return max(epoch, datetime.fromisoformat(text).astimezone())
        return max(epoch, datetime.now(UTC) - timedelta(seconds=parse_duration(text)))
    except (ValueError, OverflowError):
        raise click.BadParameter("must be a duration such as `10m`, or a time such as `2026-05-01T14:30`.") from None


until = click.option("--until", metavar="WHEN", callback=moment, help="End at a time, or a duration ago.")


def check_span(since: datetime | None, until: datetime | None) -> None:
    if since and until and until < since:
        raise click.UsageError(f"--until is before --since, which is {since.astimezone():%Y-%m-%d %H:%M}.")


def confirm(question: str, *, default: bool = False) -> None:
    """Ends the command unless the user agrees."""
    try:
        agreed = click.confirm(question, default, err=True)
    except click.Abort:
        say("\nNothing was done. Add -y to go ahead without being asked.")
        agreed = False
    if not agreed:
        click.get_current_context().exit(1)


def read_hidden(what: str) -> str:
    """From a prompt or a pipe, so that it stays out of the shell's history and the list of processes."""
    if sys.stdin.isatty():
        return str(click.prompt(what, hide_input=True, err=True))
    try:
        text = sys.stdin.buffer.read(MAX_PIPED).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.UsageError("What came on stdin is not text in UTF-8.") from None
    return text.removesuffix("\n").removesuffix("\r")


def run_names(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        with Client(project=ctx.params.get("project"), autostart=False, notify=lambda _: None) as client:
            runs = islice(client.runs(page_size=MAX_COMPLETIONS), MAX_COMPLETIONS)
            return sorted({run.name for run in runs if run.name.startswith(start)})
    except MoorageError:
        return []
