"""`queue`, and the commands that change a run's place in it."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import click

from moorage.api.jobs.v1.queue_pb2 import QueueEntry
from moorage.api.jobs.v1.runs_pb2 import ListRunsResponse, Run
from moorage.cli import describe, describe_batch, options
from moorage.cli.output import print_json, print_table, say
from moorage.sdk.client import Client


@click.command()
@options.as_json
@options.project
def queue(as_json: bool, project: str | None) -> None:
    """List what waits, in its order, and what for."""
    reply = options.connect(project).queue.get()
    if as_json:
        print_json(reply)
        return
    if reply.entries:
        header = ("PLACE", "NAME", "USER", "PRIORITY", "GPUS", "SUBMITTED", "CAUSE", "MESSAGE")
        print_table(map(_row, reply.entries), header)
    else:
        say("Nothing waits.")
    if reply.shares:
        click.echo()
        print_table(((each.user, f"{each.gpu_hours:,.2f}") for each in reply.shares), ("USER", "RECENT GPU-HOURS"))


@click.command()
@options.run_argument("names", nargs=-1)
@options.as_json
@options.project
def hold(names: tuple[str, ...], as_json: bool, project: str | None) -> None:
    """Keep waiting runs from starting. They keep their places."""
    client = options.connect(project)
    _each(client, names, client.queue.hold, "is held. `moorage release {name}` lets it go on", as_json)


@click.command()
@options.run_argument("names", nargs=-1)
@options.as_json
@options.project
def release(names: tuple[str, ...], as_json: bool, project: str | None) -> None:
    """Let held runs go on."""
    client = options.connect(project)
    _each(client, names, client.queue.release, "is released", as_json)


@click.command()
@options.run_argument("names", nargs=-1)
@click.option("--hold", "holds", is_flag=True, help="Hold them too.")
@options.as_json
@options.project
def requeue(names: tuple[str, ...], holds: bool, as_json: bool, project: str | None) -> None:
    """Stop runs with their `stop_signal` and `stop_grace`, and put them back in the queue."""
    client = options.connect(project)
    outcome = "is stopping, and is then " + ("held until `moorage release {name}`" if holds else "queued again")
    _each(client, names, partial(client.queue.requeue, hold=holds), outcome, as_json)


@click.command()
@options.run_argument("name")
@click.option("--priority", metavar="N", help="From 0 to 100.")
@click.option("--max-duration", metavar="DURATION", help="How long an attempt may run, from its start, or off.")
@click.option("--max-cost", metavar="DOLLARS", help="The most that it may cost, or off.")
@click.option(
    "--inactivity-duration", metavar="DURATION", help="How long a dev environment may have no connection, or off."
)
@options.as_json
@options.project
def update(name: str, as_json: bool, project: str | None, **flags: str | None) -> None:
    """Change an unfinished run without submitting it again."""
    from moorage.config.model import check_unfiled
    from moorage.config.quantities import OFF
    from moorage.config.runs import DevEnvironment

    if not (given := {key: text for key, text in flags.items() if text is not None}):
        raise click.UsageError("Give --priority, --max-duration, --max-cost or --inactivity-duration.")
    written = {key: text for key, text in given.items() if key != "max_cost" or text.lower() not in OFF}
    keys = check_unfiled(
        DevEnvironment, {"type": "dev-environment", **written}, lambda key: f"--{key.replace('_', '-')}"
    )
    terms: dict[str, Any] = {
        "priority": keys.priority,
        "max_duration": _span(keys.max_duration) or "off",
        "max_cost": keys.max_cost or "off",
    }
    client = options.connect(project)
    if "inactivity_duration" in given:
        run = client.update(name, inactivity_duration=_span(keys.inactivity_duration))
        say(f"`{run.name}` now stops {describe.inactivity(run)}.")
    if changes := {key: value for key, value in terms.items() if key in given}:
        run = client.queue.change(name, **changes)
        say(f"`{run.name}` now has {', '.join(f'`{key}: {describe.live_key(run, key)}`' for key in changes)}.")
    if as_json:
        print_json(run)


def _span(limit: float | Literal["off"] | None) -> timedelta | None:
    return timedelta(seconds=limit) if limit and limit != "off" else None


def _each(client: Client, names: tuple[str, ...], act: Callable[[str], Run], outcome: str, as_json: bool) -> None:
    changed = []
    for run in options.find_runs(client, names):
        changed.append(act(run.id))
        say(f"`{run.name}` {outcome.format(name=run.name)}.")
    if as_json:
        print_json(ListRunsResponse(runs=changed))


def _row(entry: QueueEntry) -> list[str]:
    return [
        str(entry.position or "-"),
        entry.name + f" (x{entry.count:,})" * (entry.count > 1),
        entry.user,
        f"{entry.priority}{', preemptible' * entry.preemptible}",
        str(entry.gpus or ""),
        describe.ago(entry.submit_time),
        describe_batch.cause(entry.cause),
        entry.message,
    ]
