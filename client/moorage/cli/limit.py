"""`limit` and its commands."""

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import click

from moorage.api.ledger.v1.limits_pb2 import Limit, ListLimitsResponse
from moorage.cli import options
from moorage.cli.output import Cell, Styled, print_json, print_table, say
from moorage.sdk.client import Client
from moorage.units import format_duration, spent
from moorage.wire.times import as_datetime

OFF = "off"

_user = click.option("--user", default="", metavar="NAME", help="One user's limit, and not the whole project's.")


def _count(text: str) -> int:
    if not 0 <= (count := int(text)) <= options.MAX_COUNT:
        raise ValueError(text)
    return count


def _amount(text: str) -> float:
    if not 0 <= (amount := float(text.removeprefix("$"))) < math.inf:
        raise ValueError(text)
    return amount


def _duration(text: str) -> timedelta:
    from moorage.config.quantities import parse_duration

    return timedelta(seconds=parse_duration(text))


def _term(flag: str, metavar: str, parse: Callable[[str], object], expected: str, text: str) -> Callable[..., Any]:
    def convert(ctx: click.Context, parameter: click.Parameter, value: str | None) -> object:
        try:
            return value if value in (None, OFF) else parse(str(value))
        except ValueError:
            raise click.BadParameter(f"must be {expected}, or `off`.") from None

    return click.option(flag, metavar=metavar, callback=convert, help=text)


@options.listing_group
def limit() -> None:
    """List and set the quotas and budgets of a project and its users."""


@limit.command("list")
@options.as_json
@options.project
def list_limits(as_json: bool, project: str | None) -> None:
    """List every limit, and how much of it is used."""
    limits = list(options.connect(project).limits)
    if as_json:
        print_json(ListLimitsResponse(limits=limits))
    elif limits:
        _show(limits)
    else:
        say("No limits. `moorage limit set --budget DOLLARS` sets one.")


@limit.command("set")
@_user
@_term("--gpus", "N", _count, "a whole number such as `8`", "GPUs at once.")
@_term("--price", "DOLLARS", _amount, "an amount such as `2.50`", "Dollars an hour.")
@_term("--budget", "DOLLARS", _amount, "an amount such as `500`", "Dollars in a calendar month, by UTC.")
@_term(
    "--stop-after",
    "DURATION",
    _duration,
    "a duration such as `10m`",
    "Stop running work this long after the budget is spent. Without it, work is only warned.",
)
@options.as_json
@options.project
def set_limit(user: str, as_json: bool, project: str | None, **given: Any) -> None:
    """Set parts of a limit, and keep the rest. `off` lifts a part, and the limit goes with its last."""
    if all(value is None for value in given.values()):
        raise click.UsageError("Give --gpus, --price, --budget or --stop-after.")
    client, terms = options.connect(project), dict[str, Any]()
    if earlier := next((each.spec for each in client.limits if each.spec.user == user), None):
        terms = {field.name: value for field, value in earlier.ListFields() if field.name in given}
        if terms.pop("stop_after", None) is not None and given["budget"] != OFF:
            terms["stop_after"] = earlier.stop_after.ToTimedelta()
    terms.update((key, value) for key, value in given.items() if value is not None)
    if not (terms := {key: value for key, value in terms.items() if value != OFF}):
        _remove(client, user)
        if as_json:
            print_json(Limit())
        return
    changed = client.limits.set(user, **terms)
    if as_json:
        print_json(changed)
    else:
        _show([changed])


@limit.command()
@_user
@options.yes
@options.project
def delete(user: str, yes: bool, project: str | None) -> None:
    """Remove a limit."""
    client = options.connect(project)
    if not yes:
        options.confirm(f"Remove the limit of {_whose(client, user)}?")
    _remove(client, user)


def _remove(client: Client, user: str) -> None:
    client.limits.delete(user)
    say(f"Removed the limit of {_whose(client, user)}.")


def _whose(client: Client, user: str) -> str:
    return f"the user `{user}`" if user else f"the project `{client.project}`"


def _show(limits: Sequence[Limit]) -> None:
    print_table(map(_row, limits), ("FOR", "GPUS", "AN HOUR", "THIS MONTH", "OVER BUDGET"))
    if awaited := sorted({service for each in limits for service in each.awaited_services}):
        say(f"A change is not yet in force in {' and '.join(awaited)}. The server keeps trying.", "yellow")


def _row(each: Limit) -> list[Cell]:
    spec, use = each.spec, each.usage
    fate = f"stop after {format_duration(spec.stop_after.ToTimedelta())}" if spec.HasField("stop_after") else "warn"
    if each.HasField("stop_time"):
        fate = f"spent: work stops from {as_datetime(each.stop_time).astimezone():%Y-%m-%d %H:%M:%S}"
    elif each.HasField("spent_time"):
        fate = "spent: work goes on"
    return [
        spec.user or "(project)",
        str(max(use.held_gpus, use.rented_gpus)) + f" of {spec.gpus}" * spec.HasField("gpus"),
        spent(max(use.held_price, use.rented_price)) + f" of {spent(spec.price)}" * spec.HasField("price"),
        spent(use.month_cost) + f" of {spent(spec.budget)}" * spec.HasField("budget"),
        Styled(fate * spec.HasField("budget"), "red" * each.HasField("spent_time")),
    ]
