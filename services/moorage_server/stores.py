"""An installation's databases and blobs, for commands that open them without a server."""

import importlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, make_url, select
from sqlalchemy.exc import DBAPIError

from moorage.config.server import Settings
from moorage.errors import FailedPrecondition, Unavailable
from moorage_accounts.tables import SigningKey
from moorage_chassis.blobs import Shelf, open_shelf
from moorage_chassis.db.dialects import Dialect, open_dialect
from moorage_chassis.db.migrate import CHASSIS_SCHEMA, Schema, revisions_of
from moorage_chassis.db.restoring import lease_of
from moorage_chassis.vault import Vault
from moorage_chassis.world import World
from moorage_server.layout import WITH_DATABASE, Layout
from moorage_server.pid_files import PidFile
from moorage_server.settings import read_settings, saved_settings
from moorage_server.wiring import blob_place

Place = Path | str
"""A folder of SQLite's files, or a PostgreSQL URL."""

# Every installation has these. One that a later release adds may be missing until the upgrade.
FIRST_SERVICES = ("accounts", "offers", "instances", "volumes", "jobs", "logs", "proxy", "metrics", "ledger")
SCHEMAS: dict[str, Schema] = {name: importlib.import_module(f"moorage_{name}.tables").SCHEMA for name in WITH_DATABASE}


def last_settings(layout: Layout) -> Settings | None:
    """Those of the last `moorage up`."""
    try:
        return saved_settings(layout)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def settings_in_use(layout: Layout, flags: Mapping[str, Any]) -> Settings:
    """The server may have been started with variables that this command lacks."""
    last, is_named = last_settings(layout), any(value is not None for value in flags.values())
    if last and not is_named and PidFile(layout.pid_file("server")).is_held():
        return last
    settings = read_settings(layout, flags)
    for key in ("database", "blobs") if last and flags.get("config") is None else ():
        if flags.get(key) is None and getattr(last, key) != getattr(settings, key):
            raise FailedPrecondition(
                f"The server last ran with another `{key}`. Name the right one with MOORAGE_{key.upper()} or --config."
            )
    return settings


def config_file(layout: Layout, flags: Mapping[str, Any]) -> Path | None:
    named = flags.get("config")
    if named is None:
        with suppress(OSError, ValueError, AttributeError):
            named = json.loads(layout.flags.read_bytes()).get("config")
    return file if (file := Path(named or layout.config)).is_file() else None


def shelf_of(layout: Layout, settings: Settings) -> Shelf:
    return open_shelf(blob_place(layout, settings), settings.s3_endpoint)


def name_of(place: Place) -> str:
    return str(place if isinstance(place, Path) else make_url(place).set(query={}))  # which hides the password


def services_in(place: Place) -> list[str]:
    """Opening a file that SQLite lacks would make it."""
    return [name for name in SCHEMAS if not isinstance(place, Path) or (place / f"{name}.db").exists()]


def is_known(service: str, version_table: str, revision: str) -> bool:
    """Whether this release has that revision. For the latest it need not load Alembic."""
    parts = (part for part in (CHASSIS_SCHEMA, SCHEMAS[service]) if part.version_table == version_table)
    return any(revision == part.head or revision in revisions_of(part) for part in parts)


def check_key(accounts: Connection, keyring: bytes) -> None:
    """Raises unless it unseals the key that signs tokens."""
    vault, sealed = Vault(keyring.decode(errors="replace")), SigningKey.sealed_private_key
    for value in accounts.scalars(select(sealed)):
        if value:
            vault.unseal(value)


@contextmanager
def databases(place: Place, services: list[str]) -> Iterator[dict[str, Dialect]]:
    with ExitStack() as opened:
        dialects = {name: open_dialect(place, name, World()) for name in services}
        for dialect in dialects.values():
            opened.callback(dialect.reader.dispose)
            opened.callback(dialect.writer.dispose)
        try:
            yield dialects
        except DBAPIError as error:
            cause = " ".join(str(error.orig).partition("DETAIL:")[0].split())  # the detail may quote a row
            raise Unavailable(f"Cannot use the database {name_of(place)}: {cause}") from None


def leases(place: Place) -> dict[str, datetime]:
    """By service. A file that is damaged has none."""
    found, damage = {}, (Unavailable,) if isinstance(place, Path) else ()
    for service in services_in(place):
        with suppress(*damage), databases(place, [service]) as opened, opened[service].reader.connect() as each:
            if until := lease_of(each):
                found[service] = until
    return found
