"""What services that run apart need before their first start: keys, passwords, tables and roles."""

import secrets
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.home import write_private
from moorage_chassis.db import roles
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import migrate, refuse_newer, role_of
from moorage_chassis.world import World
from moorage_server import wiring
from moorage_server.authority import Authority
from moorage_server.layout import KEYS, WITH_DATABASE, Layout
from moorage_server.stores import SCHEMAS

OWNER = "owner"


def make_keys(folder: Path) -> None:
    """The folder appears whole or not at all."""
    folder = folder.resolve()
    if folder.exists() and any(folder.iterdir()):
        raise FailedPrecondition(f"{folder} is not empty. An installation is lost with its keys, so none is replaced.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Layout(Path(scratch))
        for name in KEYS:
            wiring.key(draft, name)
        Authority(draft.keys)
        for name in (*WITH_DATABASE, OWNER):
            write_private(_password_file(draft.keys, name), secrets.token_hex(24))
        draft.keys.rename(folder)


def read_passwords(folder: Path) -> dict[str, str]:
    return {service: _read_password(_password_file(folder, service)) for service in WITH_DATABASE}


def migrate_all(database: str | Path, passwords: Mapping[str, str]) -> None:
    """A service with a password gets its role in the transaction that migrates its schema."""
    world = World()
    dialects = {service: open_dialect(database, service, world) for service in SCHEMAS}
    with ExitStack() as opened:
        for service, dialect in dialects.items():
            opened.callback(dialect.writer.dispose)
            refuse_newer(dialect, SCHEMAS[service])  # for every schema, before the first changes
        for service, dialect in dialects.items():
            grant = partial(roles.grant, role=role_of(service), password=passwords[service]) if passwords else None
            migrate(dialect, SCHEMAS[service], world, grant)


def _password_file(folder: Path, name: str) -> Path:
    return folder / f"password-{name}"


def _read_password(file: Path) -> str:
    """It is not stripped, since a service gets the file's bytes as they are."""
    try:
        password = file.read_text(errors="replace")
    except FileNotFoundError:
        raise InvalidArgument(f"There is no {file}. `moorage make-keys` makes a folder with every password.") from None
    if not (password and password.isascii() and password.isprintable()):
        raise InvalidArgument(f"{file} must hold a password of printable ASCII, without a line end.")
    return password
