"""`moorage backup` and `restore`."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from moorage.cli.output import say
from moorage.home import home, write_private
from moorage.units import count_of, format_bytes
from moorage_server.layout import Layout

if TYPE_CHECKING:
    from moorage_server.backups.restoring import Outcome

STREAM = "-"
SAVED_CONFIG = "config.from-backup.yml"

config_option = click.option(
    "--config",
    metavar="FILE",
    callback=lambda ctx, parameter, path: path and os.path.abspath(path),
    help="The settings file.  [default: as for `moorage up`]",
)
database_option = click.option(
    "--database", metavar="URL", help="Its owner's PostgreSQL URL, or `sqlite`.  [default: the setting `database`]"
)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@database_option
@config_option
def backup(file: str, **flags: Any) -> None:
    """Write the databases, logs, uploads and keys to FILE, or with - to stdout.

    Run it where the server's keys are. The server may be running. Whoever has the file has every secret.
    """
    from moorage_server import stores
    from moorage_server.backups import taking

    if file == STREAM and sys.stdout.isatty():
        raise click.UsageError("A backup is not for a terminal. Name a file, or add `> FILE`.")
    _unwind_on_sigterm()
    layout = Layout(home())
    settings = stores.settings_in_use(layout, flags)
    with nullcontext(sys.stdout.buffer) if file == STREAM else taking.whole_file(Path(file)) as output:
        tally = taking.take(layout, settings, stores.config_file(layout, flags), output)
        output.flush()
    blobs = f"{count_of(tally.blobs, 'blob')} of {format_bytes(tally.size)}"
    say(f"Backed up the databases, the keys and {blobs}. Keep it private: it opens every secret.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@database_option
@config_option
@click.option("--force", is_flag=True, help="Replace the data and the keys that are there.")
@click.option("--hold", is_flag=True, help="Hold every waiting run, since it may have run after the backup.")
@click.option("--check", is_flag=True, help="Only check that the file is whole.")
def restore(file: str, force: bool, hold: bool, check: bool, **flags: Any) -> None:
    """Restore a backup from FILE, or with - from stdin.

    The server must be stopped. With --database it moves an installation between SQLite and PostgreSQL.
    """
    from moorage_server import stores
    from moorage_server.backups import restoring
    from moorage_server.settings import read_settings, remember
    from moorage_server.wiring import database_of

    if file == STREAM and sys.stdin.isatty():
        raise click.UsageError("A backup does not come from a terminal. Name a file, or add `< FILE`.")
    _unwind_on_sigterm()
    layout = Layout(home())
    with nullcontext(sys.stdin.buffer) if file == STREAM else Path(file).open("rb") as source:
        if check:
            manifest = restoring.check(source).manifest
            say(f"The backup of {manifest.time.astimezone():%Y-%m-%d %H:%M}, by Moorage {manifest.release}, is whole.")
            return
        settings = read_settings(layout, flags)
        with _seekable(source) as stored:
            outcome = restoring.restore(layout, settings, stored, say, force=force, hold=hold)
    remember(layout, flags)
    time, place = outcome.contents.manifest.time.astimezone(), stores.name_of(database_of(layout, settings))
    say(f"Restored the backup of {time:%Y-%m-%d %H:%M} into {place}. Start the server, and run `moorage doctor`.")
    if read_settings(layout, {}, warn=lambda _: None).database != settings.database:
        say("The settings name another `database`. Change it there before the server starts.", "yellow")
    for line in _advice(layout, outcome, flags, is_held=hold):
        say(line, "yellow")


def _advice(layout: Layout, outcome: "Outcome", flags: dict[str, Any], *, is_held: bool) -> Iterator[str]:
    from moorage_server import stores

    config, present = outcome.contents.config, stores.config_file(layout, flags)
    if config and not (present and present.read_bytes() == config):
        write_private(layout.home / SAVED_CONFIG, config)
        yield f"Its settings are in {layout.home / SAVED_CONFIG}, and are not in use. Copy those that still apply."
    if outcome.aside.exists():
        yield f"What it replaced is in {outcome.aside}. Delete that once all is well."
    if outcome.waiting_runs:
        fate = "held until `moorage release`." if is_held else "started, unless a host says that it has run since."
        yield f"It has {count_of(outcome.waiting_runs, 'waiting run')}. Each is {fate}"
    yield "Tokens that were revoked after the backup work again."


@contextmanager
def _seekable(source: IO[bytes]) -> Iterator[IO[bytes]]:
    if source.seekable():
        yield source
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        yield copy


def _unwind_on_sigterm() -> None:
    """So that no draft is left."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
