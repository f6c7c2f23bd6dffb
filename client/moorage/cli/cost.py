"""`cost`."""

import csv
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import click

from moorage.api.ledger.v1.costs_pb2 import CostKind, CostLine, CostReport
from moorage.cli import options
from moorage.cli.output import Cell, Styled, print_json, print_table, printable, say
from moorage.sdk.ledger import COST_KEYS
from moorage.units import count_of, spent
from moorage.wire.bounds import MAX_COST_LINES

DEFAULT_SPAN = timedelta(days=30)
TABLE_LINES = 50
_KINDS = {CostKind.COST_KIND_RUNS: "runs", CostKind.COST_KIND_IDLE: "idle", CostKind.COST_KIND_VOLUMES: "volumes"}
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the last four are their wide forms


def _keys(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> list[str]:
    keys = list(dict.fromkeys(word.strip().lower() for text in given for word in text.split(",")))
    if not set(keys) <= set(COST_KEYS):
        raise click.BadParameter(f"must be among {', '.join(COST_KEYS)}.")
    return keys


@click.command()
@click.option(
    "--group-by",
    "--by",
    "keys",
    multiple=True,
    default=["run"],
    callback=_keys,
    metavar="KEY,...",
    help=f"Any of {', '.join(COST_KEYS)}.  [default: run]",
)
@click.option(
    "--since",
    metavar="WHEN",
    callback=options.moment,
    help="Start at a time, or a duration ago.  [default: 30d before the end]",
)
@options.until
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(1, MAX_COST_LINES),
    metavar="N",
    help="The dearest N.  [default: 50 in a table]",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.as_json
@options.project
def cost(
    keys: list[str],
    since: datetime | None,
    until: datetime | None,
    lines: int | None,
    as_csv: bool,
    as_json: bool,
    project: str | None,
) -> None:
    """Show what hosts and volumes have cost, and how many GPU-hours were idle."""
    if as_csv and as_json:
        raise click.UsageError("Give either --csv or --json.")
    options.check_span(since, until)
    since = since or max(datetime.fromtimestamp(0, UTC), (until or datetime.now(UTC)) - DEFAULT_SPAN)
    most = lines or (MAX_COST_LINES if as_csv or as_json or "day" in keys else TABLE_LINES)
    report = options.connect(project).ledger.costs(keys, since=since, until=until, max_lines=most)
    if as_json:
        print_json(report)
        return
    if as_csv:
        _write_csv(report, keys)
    elif report.lines:
        _show(report, keys)
        say(
            f"Since {since.astimezone():%Y-%m-%d %H:%M}"
            + (f", until {until.astimezone():%Y-%m-%d %H:%M}." if until else ".")
        )
        if not report.total.cost:
            say("None of these hosts has a price. A fleet can state `price`, and the server's settings `local_price`.")
    else:
        say("Nothing was used in that time.")
    if report.lines_left_out:
        say(f"Not shown: {count_of(report.lines_left_out, 'cheaper line')}. `-n` shows more.")


def _show(report: CostReport, keys: Sequence[str]) -> None:
    def figures(line: CostLine) -> list[str]:
        return [f"{line.gpu_hours:,.2f}", f"{line.idle_gpu_hours:,.2f}", spent(line.cost)]

    namesakes = Counter(name for name, _ in {(line.run, line.run_id) for line in report.lines})
    for line in report.lines:
        line.run += f" {line.run_id[:8]}" * (namesakes[line.run] > 1)
    rows: list[Sequence[Cell]] = [[*_names(line, keys), *figures(line)] for line in report.lines]
    rows.append([Styled(text, "bold") for text in ("Total", *[""] * (len(keys) - 1), *figures(report.total))])
    print_table(rows, (*(key.upper() for key in keys), "GPU-HOURS", "OF THEM IDLE", "COST"))


def _names(line: CostLine, keys: Sequence[str]) -> list[str]:
    """A line that is not a run's says what it is, in its first empty column or else in its last."""
    names = [getattr(line, key) for key in keys]
    if line.kind != CostKind.COST_KIND_RUNS:
        place = names.index("") if "" in names else -1
        names[place] = f"{names[place]} ({f'volume {line.volume}' if line.volume else _KINDS[line.kind]})".lstrip()
    return names


def _write_csv(report: CostReport, keys: Sequence[str]) -> None:
    columns = [column for key in keys for column in (("run", "run_id", "volume") if key == "run" else (key,))]
    writer = csv.writer(sys.stdout)
    writer.writerow(["kind", *columns, "gpu_hours", "idle_gpu_hours", "cost"])
    for line in report.lines:
        figures = (f"{amount:.6f}" for amount in (line.gpu_hours, line.idle_gpu_hours, line.cost))
        writer.writerow([_KINDS[line.kind], *(as_text_cell(getattr(line, column)) for column in columns), *figures])


def as_text_cell(text: str) -> str:
    """A spreadsheet runs what looks like a formula. Where it splits lines at `;`, a cell starts after each of those."""
    parts = printable(text).replace("\n", "\\n").split(";")
    return ";".join("'" * part.lstrip(' "').startswith(_FORMULA_STARTS) + part for part in parts)
