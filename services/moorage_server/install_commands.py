"""`moorage make-keys` and `migrate`, which prepare an installation whose services run with `moorage serve`."""

from pathlib import Path
from typing import Any

import click

from moorage.cli.output import say
from moorage.home import home
from moorage_server.commands import config_option
from moorage_server.layout import Layout


@click.command("make-keys")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def make_keys(folder: Path) -> None:
    """Make a new installation's keys and database passwords.

    FOLDER must be new or empty. On Kubernetes its files become the Secret `moorage-keys`.
    """
    from moorage_server import installing

    installing.make_keys(folder)
    say(f"Made the keys in {folder}. Keep a copy: the database cannot be used without them.")


@click.command()
@click.option("--database", metavar="URL", help="Its owner's PostgreSQL URL.  [default: the setting `database`]")
@click.option(
    "--roles",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also give each service a role, with the passwords that `moorage make-keys` put there.",
)
@config_option
def migrate(roles: Path | None, **flags: Any) -> None:
    """Bring every service's tables up to date.

    It is safe to repeat. The role `moorage_SERVICE` can use only that service's schema, and cannot change its tables.
    """
    from moorage.config.server import SQLITE
    from moorage_server import installing, stores
    from moorage_server.settings import read_settings

    layout = Layout(home())
    database = read_settings(layout, flags).database
    if database == SQLITE:
        if roles:
            raise click.UsageError("--roles needs PostgreSQL. Name it with --database.")
        layout.create()
    passwords = installing.read_passwords(roles) if roles else {}
    installing.migrate_all(place := layout.databases if database == SQLITE else database, passwords)
    say(f"In {stores.name_of(place)}, every service's tables are up to date{', and each has its role' * bool(roles)}.")
