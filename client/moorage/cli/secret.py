"""`secret` and its commands."""

import click

from moorage.api.accounts.v1.secrets_pb2 import ListSecretsResponse, Secret
from moorage.cli import describe, options
from moorage.cli.output import print_json, print_table, say

HEADER = ("NAME", "SET", "BY")


@options.listing_group
def secret() -> None:
    """Keep values that runs use as `${{ secrets.NAME }}`."""


@secret.command("list")
@options.as_json
@options.project
def list_secrets(as_json: bool, project: str | None) -> None:
    """List the project's secrets, without their values."""
    secrets = list(options.connect(project).secrets)
    if as_json:
        print_json(ListSecretsResponse(secrets=secrets))
    elif secrets:
        print_table(map(_row, secrets), HEADER)
    else:
        say("No secrets. `moorage secret set NAME` makes one.")


@secret.command("get")
@click.argument("name")
@options.as_json
@options.project
def get_secret(name: str, as_json: bool, project: str | None) -> None:
    """Say when a secret was set, and by whom. Its value is never shown."""
    found = options.connect(project).secrets.get(name)
    print_json(found) if as_json else print_table([_row(found)], HEADER)


@secret.command("set")
@click.argument("name")
@click.argument("value", required=False)
@options.project
def set_secret(name: str, value: str | None, project: str | None) -> None:
    """Make or replace a secret.

    Without VALUE it is asked for, or read from stdin less its last line break. That keeps it out of your history.
    """
    secrets = options.connect(project).secrets
    secrets.set(name, options.read_hidden("Value") if value in (None, "-") else str(value))
    say(f"Set `{name}`. Jobs that start from now on get it as `${{{{ secrets.{name} }}}}` in `env`.")


@secret.command("delete")
@click.argument("name")
@options.yes
@options.project
def delete_secret(name: str, yes: bool, project: str | None) -> None:
    """Delete a secret. Jobs that have started keep it."""
    secrets = options.connect(project).secrets
    secrets.get(name)
    if not yes:
        options.confirm(f"Delete the secret `{name}`?")
    secrets.delete(name)
    say(f"Deleted the secret `{name}`.")


def _row(each: Secret) -> list[str]:
    return [each.name, describe.local_time(each.update_time), each.updated_by]
