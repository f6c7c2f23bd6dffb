"""Replaces the encryption key of the server on this machine."""

from collections.abc import Callable
from contextlib import ExitStack

import psutil

from moorage.config.server import Settings
from moorage.errors import FailedPrecondition
from moorage_chassis.db import resealing
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.world import World
from moorage_server import control, pid_files
from moorage_server.layout import SERVICES, WITH_DATABASE, Layout
from moorage_server.pid_files import PidFile
from moorage_server.settings import read_settings, saved_settings
from moorage_server.wiring import database_of


def rotate_encryption_key(layout: Layout, database: str | None, say: Callable[[str], None]) -> None:
    """The services of a running server stop meanwhile. Envoy, the agent and jobs go on."""
    key_file, server = layout.key_file("encryption"), PidFile(layout.pid_file("server"))
    if not key_file.exists():
        raise FailedPrecondition(f"There is no {key_file}. Run this on the server's machine, with its MOORAGE_HOME.")
    with ExitStack() as afterwards, control.turn(layout), ExitStack() as opened:
        settings = read_settings(layout, {"database": database})
        if pid := server.holder():
            _check_restart(layout, settings, pid)
            afterwards.callback(_restart, layout, say)
        elif not database and layout.settings.exists() and saved_settings(layout).database != settings.database:
            raise FailedPrecondition("The server last ran with another `database`. Name the right one with --database.")
        pid_files.stop([server])  # first, or it would restart the others
        pid_files.stop([PidFile(layout.pid_file(name)) for name in SERVICES])
        place = database_of(layout, settings)
        databases = {name: open_dialect(place, name, World()) for name in WITH_DATABASE}
        for dialect in databases.values():
            opened.callback(dialect.writer.dispose)
        count = resealing.rotate(key_file, databases)
        say(f"Sealed {count:,} stored values with a new key, and dropped the old one. Back up {key_file} again.")


def _check_restart(layout: Layout, settings: Settings, pid: int) -> None:
    if "moorage_server" not in psutil.Process(pid).cmdline():
        raise FailedPrecondition(
            "The server runs in the foreground, so this cannot start it again. Stop it first: jobs will go on."
        )
    if not saved_settings(layout).model_dump() == settings.model_dump() == read_settings(layout, {}).model_dump():
        raise FailedPrecondition(
            "The server would come back with other settings than it has now. Run `moorage down` first: jobs will go on."
        )


def _restart(layout: Layout, say: Callable[[str], None]) -> None:
    control.start_detached(layout, {})
    say("Moorage is up again.")
