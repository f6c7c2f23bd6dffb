"""`fleet` and its commands."""

import click

from moorage.api.instances.v1.fleets_pb2 import ListInstancesResponse
from moorage.cli import describe, fleet_changes, options
from moorage.cli.host_tables import show_hosts
from moorage.cli.output import print_json, say
from moorage.errors import NotFound
from moorage.units import count_of

_verbose = click.option("-v", "--verbose", is_flag=True, help="Add how each host's agent is set up.")
_hosts = click.argument("hosts", metavar="HOST...", nargs=-1, required=True)


@options.listing_group
def fleet() -> None:
    """List and manage the hosts that run jobs. `moorage apply` makes a fleet."""


@fleet.command("list")
@_verbose
@options.as_json
@options.project
def list_hosts(verbose: bool, as_json: bool, project: str | None) -> None:
    """List every host, and what is wrong with any."""
    fleets = options.connect(project).fleets
    hosts = sorted(fleets.hosts(), key=lambda host: (host.fleet, len(host.name), host.name))
    if as_json:
        print_json(ListInstancesResponse(instances=hosts))
        return
    if hosts:
        show_hosts(hosts, verbose=verbose)
    occupied, listed = {host.fleet for host in hosts}, list(fleets)
    for each in listed:
        if each.problem:
            say(f"The fleet `{each.name}` could not rent all of its machines: {each.problem}.", "yellow")
        elif each.name not in occupied:
            say(f"The fleet `{each.name}` has no hosts.")
    if not listed:
        say("No fleets yet. `moorage apply -f FILE` makes one.")


@fleet.command()
@click.argument("name", metavar="FLEET")
@options.as_json
@options.project
def get(name: str, as_json: bool, project: str | None) -> None:
    """Show one fleet's hosts."""
    found = options.connect(project).fleets.get(name)
    if as_json:
        print_json(found)
    else:
        show_hosts(found.instances, verbose=True)


@fleet.command()
@click.argument("names", metavar="FLEET...", nargs=-1, required=True)
@click.option("-i", "--instance", "numbers", type=click.IntRange(0), multiple=True, metavar="N", help="Only this host.")
@click.option("--force", is_flag=True, help="Kill its jobs, and give up hosts that do not answer.")
@options.yes
@options.project
def delete(names: tuple[str, ...], numbers: tuple[int, ...], force: bool, yes: bool, project: str | None) -> None:
    """Delete fleets. Your own hosts are cleaned, and rented ones terminated."""
    client = options.connect(project)
    if numbers:
        hosts = [f"{name}-{number}" for name in names for number in numbers]
        fleet_changes.delete_hosts(client, hosts, yes=yes, force=force)
    else:
        fleet_changes.delete_fleets(client, names, yes=yes, force=force)


@fleet.command()
@_hosts
@options.project
def drain(hosts: tuple[str, ...], project: str | None) -> None:
    """Keep new jobs off hosts. Those that run go on."""
    fleets = options.connect(project).fleets
    for host in [fleets.drain(host.id) for host in list(map(fleets.host, hosts))]:
        say(f"`{host.name}` takes no new job, and has {count_of(len(host.allocations), 'job')} now.")


@fleet.command()
@_hosts
@options.project
def undrain(hosts: tuple[str, ...], project: str | None) -> None:
    """Let new jobs on hosts again."""
    fleets = options.connect(project).fleets
    for host in [fleets.drain(host.id, undo=True) for host in list(map(fleets.host, hosts))]:
        say(f"`{host.name}` takes jobs again.")


@fleet.command()
@click.argument("name", metavar="FLEET")
@options.project
def invite(name: str, project: str | None) -> None:
    """Print a token with which one host can join."""
    invitation = options.connect(project).fleets.invite(name)
    click.echo(invitation.token)
    say(f"Run `moorage agent join TOKEN` on the host, before {describe.local_time(invitation.expire_time)}.")


@fleet.command()
@click.argument("fingerprint")
@options.project
def trust(fingerprint: str, project: str | None) -> None:
    """Accept a host's changed SSH key."""
    fleets = options.connect(project).fleets
    asking = {host.fleet: host for host in fleets.hosts() if f" {fingerprint}`" in host.problem}
    if not asking:
        raise NotFound("No host has shown a new key with that fingerprint. `moorage fleet` lists those that have.")
    for host in asking.values():
        say(f"Trusted the new key of `{fleets.trust(host.id, fingerprint).name}`.")
