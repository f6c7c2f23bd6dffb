"""`backend` and its commands, and `sweep`."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from moorage.api.common.v1.sweep_pb2 import Finding, SweepResponse
from moorage.api.offers.v1.backends_pb2 import Backend, ListBackendsResponse
from moorage.cli import options
from moorage.cli.output import Cell, Styled, print_json, print_table, say
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.sdk.client import Client
from moorage.wire.backends import backend_named


@options.listing_group
def backend() -> None:
    """List and manage the clouds that a project uses."""


@backend.command("list")
@options.as_json
@options.project
def list_backends(as_json: bool, project: str | None) -> None:
    """List every backend, and check its credentials."""
    backends = options.connect(project).backends.checked()
    if as_json:
        print_json(ListBackendsResponse(backends=backends))
        return
    if backends:
        print_table(map(_row, backends), ("BACKEND", "STATUS", "ACCOUNT", "REGIONS", "FROM"))
    else:
        say("No backends yet. `moorage backend set -f FILE` adds one.")
    for each in backends:
        if each.problem:
            say(f"{each.spec.type}: {each.problem}.", "yellow")


@backend.command("set")
@click.option("-f", "--file", required=True, type=click.Path(allow_dash=True), help="One entry of `backends`, or -.")
@options.as_json
@options.project
def set_backend(file: str, as_json: bool, project: str | None) -> None:
    """Check a backend's credentials, and add or replace it."""
    from moorage.config import reader, to_backend
    from moorage.config.backend import Backend as Keys
    from moorage.config.problems import ConfigError
    from moorage.config.support import refusals_of

    reading = reader.read_stdin(kind=Keys) if file == "-" else reader.read(file, Keys)
    found = next(iter(reading.checked()), None)
    if found is None or not isinstance(found.model, Keys):
        raise InvalidArgument(f"{reading.file} is empty. A backend needs `type` and `creds`.")
    folder = Path(file).parent
    if problems := found.problems(refusals_of(found.model)) or found.problems(to_backend.read_key(found.model, folder)):
        raise ConfigError(reading.file, problems)
    try:
        done = options.connect(project).backends.set(to_backend.backend_spec(found.model))
    except InvalidArgument as error:
        keys = [(to_backend.key_of(field.removeprefix("spec.")), text) for field, text in error.violations]
        raise ConfigError(reading.file, found.problems(keys)) if keys else error from None
    if as_json:
        print_json(done)
    use = f"rents in the account {done.account}" if done.rents else "has no `creds`, so it only adds its prices"
    say(f"The backend `{done.spec.type}` {use}.")


@backend.command()
@click.argument("name", metavar="TYPE")
@click.option("--force", is_flag=True, help="Remove it even if a sweep finds something there.")
@options.yes
@options.project
def delete(name: str, force: bool, yes: bool, project: str | None) -> None:
    """Remove a backend that has no machine and no volume."""
    client = options.connect(project)
    found = SweepResponse() if force else _sweep(client, dry_run=True)
    if findings := [each for each in found.findings if each.backend == backend_named(name)]:
        _show_findings(findings)
        raise FailedPrecondition("Nothing would look after these. Run `moorage sweep` first, or add --force.")
    for problem in found.problems:
        say(f"{problem}.", "yellow")
    if not yes:
        options.confirm(f"Remove the backend `{name}`?")
    client.backends.delete(name)
    say(f"Removed the backend `{name}`.")


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@options.as_json
@options.project
def sweep(dry_run: bool, as_json: bool, project: str | None) -> None:
    """Find what a cloud has under this server's tag and the server has no record of, and the reverse.

    Such machines, addresses and placement groups are removed. Disks and `moorage strangers` stay. It exits with 1
    if it could not look everywhere.
    """
    client = options.connect(project)
    found = _sweep(client, dry_run=dry_run)
    if as_json:
        print_json(found)
    elif found.findings:
        _show_findings(found.findings)
    elif not found.problems:
        has_cloud = any(each.account for each in client.backends)
        say(
            "The clouds and the records agree."
            if has_cloud
            else "No backend has working credentials, so nothing was swept."
        )
    for problem in found.problems:
        say(f"{problem}.", "red")
    sys.exit(int(bool(found.problems)))


def _sweep(client: Client, *, dry_run: bool) -> SweepResponse:
    found, of_disks = client.fleets.sweep(dry_run=dry_run), client.volumes.sweep(dry_run=dry_run)
    found.findings.extend(of_disks.findings)
    found.problems.extend([problem for problem in of_disks.problems if problem not in found.problems])
    return found


def _show_findings(findings: Iterable[Finding]) -> None:
    rows = ((each.backend, each.region, each.kind, each.id, each.message) for each in findings)
    print_table(rows, ("BACKEND", "REGION", "KIND", "ID", "FINDING"))


def _row(each: Backend) -> list[Cell]:
    status = Styled("failing", "red") if each.problem else Styled("rents" if each.rents else "prices only", "")
    source = "config.yml" if each.from_config else "the API"
    return [each.spec.type, status, each.account, ", ".join(each.spec.regions) or "all", source]
