"""The commands of `project` that are about its members."""

from datetime import timedelta

import click

from moorage.api.accounts.v1.projects_pb2 import ListProjectMembersResponse, Member
from moorage.api.common.v1.roles_pb2 import Role
from moorage.cli import options, token
from moorage.cli.output import print_json, print_table, say
from moorage.sdk.projects import ROLES

_role = click.option("--role", type=click.Choice(ROLES), help="What they may do.  [default: user]")
_users = click.argument("users", metavar="USER...", nargs=-1, required=True)


@click.command("members")
@options.as_json
@options.project
def list_members(as_json: bool, project: str | None) -> None:
    """List the project's members."""
    members = list(options.connect(project).projects.members())
    if as_json:
        print_json(ListProjectMembersResponse(members=members))
    else:
        print_table(map(_row, members), ("USER", "E-MAIL", "ROLE", ""))


@click.command("add-member")
@_users
@_role
@options.project
def add_member(users: tuple[str, ...], role: str | None, project: str | None) -> None:
    """Add users by name or e-mail address, or change their role."""
    client = options.connect(project)
    for member in client.projects.add_members(*users, role=role or "").members:
        say(f"{member.user} is in `{client.project}`, as {Role.Enum.Name(member.role)}.")


@click.command("remove-member")
@_users
@options.yes
@options.project
def remove_member(users: tuple[str, ...], yes: bool, project: str | None) -> None:
    """Take members out. Their runs go on. A service account is deleted."""
    client = options.connect(project)
    if not yes:
        options.confirm(f"Remove {', '.join(users)} from `{client.project}`?")
    client.projects.remove_members(*users)
    say(f"Removed {', '.join(users)} from `{client.project}`.")


@click.command("add-service-account")
@click.argument("name")
@_role
@token.ttl
@options.project
def add_service_account(name: str, role: str | None, ttl: timedelta | None, project: str | None) -> None:
    """Make a member for CI, and print its first token."""
    client = options.connect(project)
    account = client.projects.create_service_account(name, role=role or "")
    token.hand_over(client.accounts.create_token("first", ttl=ttl, user=account.user))


COMMANDS = (list_members, add_member, remove_member, add_service_account)


def _row(each: Member) -> list[str]:
    notes = ["service account"] * each.service_account + ["suspended"] * each.suspended
    return [each.user, each.email, Role.Enum.Name(each.role), ", ".join(notes)]
