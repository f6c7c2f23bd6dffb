"""`user` and its commands."""

from datetime import timedelta

import click

from moorage.api.accounts.v1.users_pb2 import ListUsersResponse, User
from moorage.cli import describe, options, token
from moorage.cli.output import print_facts, print_json, print_table, say

_email = click.option("--email", metavar="ADDRESS", help="Another way to name them. Nothing is sent to it.")


@options.listing_group
def user() -> None:
    """Add and change the server's users. All but `me` is for global admins."""


@user.command("me")
@options.as_json
def me(as_json: bool) -> None:
    """Say who you are, and where."""
    client = options.connect(None)
    caller = client.accounts.me()
    if as_json:
        print_json(caller)
    else:
        place = {"Server": client.profile.url, "Project": client.project}
        print_facts({"User": caller.name, "E-mail": caller.email, "Kind": _kind(caller), **place})


@user.command("list")
@options.as_json
def list_users(as_json: bool) -> None:
    """List people and service accounts."""
    users = list(options.connect(None).users)
    if as_json:
        print_json(ListUsersResponse(users=users))
    else:
        rows = ([each.name, each.email, _kind(each), describe.local_time(each.create_time)] for each in users)
        print_table(rows, ("NAME", "E-MAIL", "KIND", "CREATED"))


@user.command("create")
@click.argument("name")
@_email
@click.option("--admin", is_flag=True, help="Make them a global admin.")
@token.ttl
def create_user(name: str, email: str | None, admin: bool, ttl: timedelta | None) -> None:
    """Add a person, and print their first token."""
    client = options.connect(None)
    client.users.create(name, email=email or "", admin=admin)
    say(f"Added {name}." + f" `moorage project add-member {name}` lets them into a project." * (not admin))
    token.hand_over(client.accounts.create_token("first", ttl=ttl, user=name))


@user.command("update")
@click.argument("name")
@_email
@click.option("--admin/--no-admin", default=None, help="Whether they are a global admin.")
@click.option("--suspend/--resume", "suspended", default=None, help="Refuse their tokens, or take them again.")
def update_user(name: str, email: str | None, admin: bool | None, suspended: bool | None) -> None:
    """Change a user."""
    if email is None and admin is None and suspended is None:
        raise click.UsageError("Say what to change: --email, --admin, --no-admin, --suspend or --resume.")
    changed = options.connect(None).users.update(name, email=email, admin=admin, suspended=suspended)
    say(f"Changed {changed.name}: {_kind(changed)}.")


@user.command("delete")
@click.argument("name")
@options.yes
def delete_user(name: str, yes: bool) -> None:
    """Remove a user from every project, and end their tokens. Their runs go on."""
    if not yes:
        options.confirm(f"Delete the user {name}?")
    options.connect(None).users.delete(name)
    say(f"Deleted {name}. Their runs go on until they end or are stopped.")


def _kind(each: User) -> str:
    kind = "service account" if each.project else "global admin" if each.admin else "user"
    return kind + ", suspended" * each.suspended
