"""Restores a backup. The file is read twice: once to check all of it, and once to load it."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from moorage.config.server import Settings
from moorage.home import write_private
from moorage_chassis.blobs import Shelf
from moorage_chassis.blobs.folder import sync_folder
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.restoring import Restoration
from moorage_chassis.world import World
from moorage_instances import restoring as instances
from moorage_jobs.restoring import answers as jobs
from moorage_server import control, stores
from moorage_server.backups import archive, target
from moorage_server.backups.archive import Damaged, Manifest, Newer, Reader
from moorage_server.backups.taking import ENCRYPTION_KEY
from moorage_server.layout import Layout
from moorage_server.stores import FIRST_SERVICES, SCHEMAS, Place
from moorage_server.wiring import database_of
from moorage_volumes import restoring as volumes

AFTER_RESTORE = {"instances": instances.after_restore, "volumes": volumes.after_restore, "jobs": jobs.after_restore}


@dataclass
class Contents:
    manifest: Manifest
    keys: dict[str, bytes] = field(default_factory=dict, repr=False)
    config: bytes = field(default=b"", repr=False)


@dataclass
class Outcome:
    contents: Contents
    aside: Path
    """If it exists, it has the files that were replaced."""
    waiting_runs: int = 0


def check(file: IO[bytes]) -> Contents:
    reader = Reader(file)
    contents = Contents(manifest := reader.manifest)
    for service, revisions in manifest.revisions.items():
        if service not in SCHEMAS or not all(stores.is_known(service, *each) for each in revisions.items()):
            raise Newer(manifest.release)
    for entry in reader:
        if entry.kind == archive.KEYS:
            contents.keys[entry.path] = entry.content.read()
        elif entry.kind == archive.CONFIG:
            contents.config = entry.content.read()
    if ENCRYPTION_KEY not in contents.keys or not manifest.revisions.keys() >= set(FIRST_SERVICES):
        raise Damaged("it lacks the encryption key or a service")
    return contents


def restore(
    layout: Layout, settings: Settings, file: IO[bytes], say: Callable[[str], None], *, force: bool, hold: bool
) -> Outcome:
    """No database changes until all have been loaded and the blobs are in place."""
    place, shelf, start = database_of(layout, settings), stores.shelf_of(layout, settings), file.tell()
    contents = check(file)
    outcome = Outcome(contents, layout.home / f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")
    with control.turn(layout):  # which keeps a command from starting the server meanwhile
        target.refuse_running(layout, place, say)
        keys = target.keys_to_write(layout, contents.keys)
        if not force:
            target.refuse_occupied(layout, place, shelf, keys)
        file.seek(start)
        with _staged(place, outcome.aside) as stage, _restorations(stage, contents.manifest) as services:
            _load(Reader(file), services, shelf)
            _renew(services, outcome, hold=hold)
            _set_aside([layout.keys / name for name in keys], outcome.aside / layout.keys.name)
            for name, content in keys.items():
                write_private(layout.keys / name, content)
            sync_folder(layout.keys)
        layout.settings.unlink(missing_ok=True)
    return outcome


@contextmanager
def _staged(place: Place, aside: Path) -> Iterator[Place]:
    """SQLite's files are made anew, since the present ones may be damaged."""
    if not isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory(dir=place, prefix=".restoring-") as stage:
        yield Path(stage)
        _set_aside([file for name in SCHEMAS for file in place.glob(f"{name}.db*")], aside / place.name)
        for file in list(Path(stage).iterdir()):
            file.rename(place / file.name)
    sync_folder(place)


@contextmanager
def _restorations(place: Place, manifest: Manifest) -> Iterator[dict[str, Restoration]]:
    with stores.databases(place, list(SCHEMAS)) as dialects, ExitStack() as transactions:
        services = {}
        for name, dialect in dialects.items():
            dialect.begin_migration(connection := transactions.enter_context(dialect.writer.begin()))
            services[name] = Restoration(connection, SCHEMAS[name], manifest.revisions.get(name, {}))
        yield services


def _load(reader: Reader, services: Mapping[str, Restoration], shelf: Shelf) -> None:
    for kind, path, content in reader:
        if kind == archive.BLOBS:
            shelf.write(path, content)
        elif kind == archive.ROWS:
            service, table, _ = path.split("/")
            try:
                services[service].add(table, content.read())
            except (ValueError, TypeError, KeyError):
                raise Damaged(f"{path} does not fit its table") from None


def _renew(services: Mapping[str, Restoration], outcome: Outcome, *, hold: bool) -> None:
    def adjust(tx: Transaction, name: str) -> None:
        if name in AFTER_RESTORE:
            AFTER_RESTORE[name](tx)
        if name == "jobs":
            outcome.waiting_runs = len(waiting := jobs.waiting_runs(tx))
            for run in waiting if hold else ():
                jobs.hold(tx, run, "It may have run since the backup")

    world = World()
    fresh = {name: world.new_id() for name in services}
    successors = {old: fresh[name] for name, service in services.items() if (old := service.migrate())}
    for name, service in services.items():
        service.renew(fresh[name], successors, outcome.contents.manifest.time, world, partial(adjust, name=name))


def _set_aside(files: list[Path], folder: Path) -> None:
    for file in filter(Path.exists, files):
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(exist_ok=True)
        shutil.move(file, folder / file.name)
