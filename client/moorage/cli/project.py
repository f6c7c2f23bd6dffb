"""`project` and its commands."""

import click

from moorage.api.accounts.v1.projects_pb2 import ListProjectsResponse, Project
from moorage.api.common.v1.roles_pb2 import Role
from moorage.cli import login, members, options
from moorage.cli.output import print_json, print_table, say
from moorage.errors import FailedPrecondition, NotFound
from moorage.sdk.client import Client
from moorage.sdk.servers import Servers
from moorage.units import count_of
from moorage.wire.backends import LOCAL

_name = click.argument("name", metavar="[SERVER/]NAME")


@options.listing_group
def project() -> None:
    """Make projects, choose the one you work in, and manage its members."""


for command in members.COMMANDS:
    project.add_command(command)


@project.command("list")
@click.option("-a", "--all", "show_archived", is_flag=True, help="Show a global admin the archived ones too.")
@options.as_json
def list_projects(show_archived: bool, as_json: bool) -> None:
    """List your projects, and the public ones that you may join."""
    client = options.connect(None)
    projects = list(client.projects.list(show_archived=show_archived))
    if as_json:
        print_json(ListProjectsResponse(projects=projects))
    elif projects:
        print_table((_row(each, client.project) for each in projects), ("PROJECT", "YOUR ROLE", "MEMBERS", ""))
    else:
        say("You are in no project. Ask an admin to add you, or make one with `moorage project create NAME`.")


@project.command("create")
@_name
@click.option("--public", is_flag=True, help="Let any user join it.")
def create_project(name: str, public: bool) -> None:
    """Make a project, with you as its admin."""
    client = options.connect(name)
    client.projects.create(client.project, public=public)
    say(f"Made `{client.project}`. Use it with `--project {name}`, or `moorage project set-default {name}`.")


@project.command("update")
@_name
@click.option("--public/--private", default=None, help="Whether any user may join it.")
@click.option("--archive/--restore", "archived", default=None, help="Close it to all but global admins, or reopen it.")
def update_project(name: str, public: bool | None, archived: bool | None) -> None:
    """Change a project."""
    if public is None and archived is None:
        raise click.UsageError("Say what to change: --public, --private, --archive or --restore.")
    client = options.connect(name)
    if archived:
        _check_is_empty(client)
    changed = client.projects.update(public=public, archived=archived)
    state = (
        "archived"
        if changed.archived
        else "restored, and " * (archived is False) + ("public" if changed.public else "private")
    )
    say(f"`{changed.name}` is {state}.")


@project.command("join")
@_name
def join_project(name: str) -> None:
    """Become a user of a public project."""
    joined = options.connect(name).projects.join()
    say(f"You are in `{joined.name}`. Use it with `--project {name}`, or `moorage project set-default {name}`.")


@project.command("leave")
@_name
@options.yes
def leave_project(name: str, yes: bool) -> None:
    """Leave a project. Your runs in it go on."""
    if not yes:
        options.confirm(f"Leave `{name}`?")
    options.connect(name).projects.leave()
    say(f"You have left `{name}`.")


@project.command("set-default")
@_name
def set_default(name: str) -> None:
    """Work in this project, and on its server, from now on."""
    client = options.connect(name)
    client.projects.get()
    if not client.profile.name:
        raise FailedPrecondition("MOORAGE_SERVER names a server that is not saved. Set MOORAGE_PROJECT, or log in.")
    with Servers.changing() as servers:
        servers.choose(client.profile.name, client.project)
    say(f"Commands now go to `{client.profile.name}`, and its project `{client.project}`.")
    login.warn_of_variables()


@project.command("add")
@click.option("--name", required=True, help="The project.")
@click.option("--url", required=True, help="Its server.")
@click.option("--token", default="", help="Your token.  [default: asked for, or read from stdin]")
@login.ca
@click.option("-y/-n", "--yes/--no", "is_default", default=None, help="Whether to work in it from now on.")
def add_project(name: str, url: str, token: str, ca: str, is_default: bool | None) -> None:
    """Log in to a project's server, so that `--project NAME` finds it there."""
    server = login.save(login.profile_at(url, token, ca), "", name).name
    with Servers.changing() as servers:
        servers.homes[name] = server
        if is_default or (is_default is None and len(servers.saved) == len(servers.homes) == 1):
            servers.choose(server, name)
    say(f"`--project {name}` now goes to `{server}`. Other commands go to `{servers.default}`.")


@project.command("delete")
@click.option("--name", required=True, help="The project.")
@options.yes
def delete_project(name: str, yes: bool) -> None:
    """Undo `add`. Nothing changes on the server: `update --archive` closes a project there."""
    if name not in Servers.read().homes:
        raise NotFound(
            f"`moorage project add` has not added `{name}`. To close it on its server, see `update --archive`."
        )
    if not yes:
        options.confirm(f"Forget where `{name}` is?")
    with Servers.changing() as servers:
        server = servers.homes.pop(name, "")
    say(f"Forgot where `{name}` is. `moorage logout {server}` forgets the token too.")


def _check_is_empty(client: Client) -> None:
    """Its members could no longer stop what goes on billing."""
    fleets = [fleet for fleet in client.fleets if fleet.name != LOCAL]
    runs = list(client.runs(active_only=True))
    left = {"live run": len(runs), "fleet": len(fleets), "volume": len(list(client.volumes))}
    if counts := [count_of(count, kind) for kind, count in left.items() if count]:
        raise FailedPrecondition(f"`{client.project}` still has {', '.join(counts)}. Stop and delete those first.")


def _row(each: Project, in_use: str) -> list[str]:
    notes = ["in use"] * (each.name == in_use) + ["public"] * each.public + ["archived"] * each.archived
    return [each.name, Role.Enum.Name(each.role) if each.role else "", str(each.member_count), ", ".join(notes)]
