"""`strangers` and its commands."""

import json
import sys
from collections.abc import Iterator
from typing import NamedTuple

import click

from moorage.api.common.v1.sweep_pb2 import SweepResponse
from moorage.api.jobs.v1 import strangers_pb2 as pb
from moorage.cli import options
from moorage.cli.output import print_table, say
from moorage.errors import InvalidArgument, NotFound
from moorage.sdk.client import Client
from moorage.units import count_of

MACHINE, DISK = "machine", "disk"


class Stranger(NamedTuple):
    kind: str
    id: str
    project: str
    place: str
    detail: str


@options.listing_group
def strangers() -> None:
    """Show the jobs, hosts, machines and disks that a restored server has no record of. For global admins."""


@strangers.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def list_strangers(as_json: bool) -> None:
    """List them, in all projects. It exits with 1 if it could not look everywhere."""
    found, problems = _find(options.connect(None))
    if as_json:
        click.echo(json.dumps({"strangers": [each._asdict() for each in found], "problems": problems}, indent=2))
    elif found:
        _show(found)
        say("They are left alone until `moorage strangers let-go ID...`.")
    elif not problems:
        say("There are no strangers.")
    _exit_after(problems)


@strangers.command("let-go")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All but disks, which are never deleted.")
@options.yes
def let_go(ids: tuple[str, ...], everything: bool, yes: bool) -> None:
    """Stop jobs and remove their output, terminate machines, and forget hosts."""
    if bool(ids) == everything:
        raise click.UsageError("Name strangers by their ids, or give --all.")
    client = options.connect(None)
    found, problems = _find(client)
    if unknown := set(ids) - {each.id for each in found}:
        raise NotFound(" ".join([f"There is no stranger {min(unknown)}.", *(f"{each}." for each in problems)]))
    chosen = [each for each in found if each.id in ids or (everything and each.kind != DISK)]
    if any(each.kind == DISK for each in chosen):
        raise InvalidArgument("A disk may hold data, so it stays: adopt it with `volume_id`, or delete it yourself.")
    if chosen and not yes:
        _show(chosen)
        options.confirm("Jobs are stopped and machines terminated, with all that is on them. Let these go?")
    for each in chosen:
        if each.kind != MACHINE:
            client.strangers.let_go(each.id)
    machines = {each.id: each.project for each in chosen if each.kind == MACHINE}
    for project in set(machines.values()):
        with Client(client.profile, project=project) as own:
            swept = own.fleets.sweep(let_go=machines)
        problems += [each for each in swept.problems if each not in problems]
        for finding in (each for each in swept.findings if each.id in machines):
            say(f"{finding.id}: {finding.message}.")
    say(f"Let {count_of(len(chosen), 'stranger')} go.")
    _exit_after(problems)


def of_hosts(client: Client) -> Iterator[Stranger]:
    return (Stranger(each.kind, each.id, each.project, each.host, _detail(each)) for each in client.strangers)


def of_clouds(project: str, swept: SweepResponse) -> Iterator[Stranger]:
    for each in swept.findings:
        if each.stranger:
            yield Stranger(each.kind, each.id, project, f"{each.backend} {each.region}", each.message)


def _find(client: Client) -> tuple[list[Stranger], list[str]]:
    found, problems = list(of_hosts(client)), dict[str, None]()
    for project in client.projects.list(show_archived=True):
        with Client(client.profile, project=project.name) as own:
            for swept in (own.fleets.sweep(dry_run=True), own.volumes.sweep(dry_run=True)):
                found += of_clouds(project.name, swept)
                problems |= dict.fromkeys(swept.problems)
    return found, list(problems)


def _detail(told: pb.Stranger) -> str:
    if told.kind == "host":
        return f"It joined after the backup. Run `{told.path}/remove` on it, and add it again"
    state = f"`{told.run}`" if told.run else "It"
    return f"{state} {'has ended' if told.ended else 'is running'}" + f". Its output is in {told.path}" * bool(
        told.path
    )


def _show(found: list[Stranger]) -> None:
    print_table(found, ("KIND", "ID", "PROJECT", "WHERE", "DETAIL"))


def _exit_after(problems: list[str]) -> None:
    for problem in problems:
        say(f"{problem}.", "red")
    sys.exit(int(bool(problems)))
