"""Takes a backup, whether the server runs or not."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO

from sqlalchemy import Connection, Engine

from moorage.config.server import Settings
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage_chassis.blobs import BlobMissing, Shelf
from moorage_chassis.blobs.folder import sync_folder
from moorage_chassis.db import dumps
from moorage_chassis.db.migrate import CHASSIS_SCHEMA, NEWER, versions_of
from moorage_logs import salvage
from moorage_server import stores
from moorage_server.backups import archive
from moorage_server.backups.archive import Manifest, Writer
from moorage_server.layout import Layout
from moorage_server.stores import FIRST_SERVICES, SCHEMAS
from moorage_server.wiring import blob_place, database_of

ENCRYPTION_KEY = "encryption.key"
NAME_BLOBS = {"logs/segments", "jobs/uploads"}


@dataclass
class Tally:
    blobs: int = 0
    size: int = 0


def take(layout: Layout, settings: Settings, config: Path | None, file: IO[bytes]) -> Tally:
    """Rows come first: a blob is stored before its row, so every one that they name is there to be copied."""
    place, shelf, keys = database_of(layout, settings), stores.shelf_of(layout, settings), keys_in(layout.keys)
    if ENCRYPTION_KEY not in keys:
        raise FailedPrecondition(f"{layout.home} is no server's home. Run this where the server runs.")
    if not (services := stores.services_in(place)):
        raise FailedPrecondition(f"{place} has no database. Name this server's with --database.")
    with stores.databases(place, services) as dialects, dumps.snapshot(dialects) as snapshot:
        revisions = _revisions_in(snapshot, stores.name_of(place))
        stores.check_key(snapshot["accounts"], keys[ENCRYPTION_KEY])
        manifest = Manifest(release=version("moorage"), time=datetime.now(UTC), revisions=revisions)
        with closing(Writer(file, manifest)) as writer:
            for name, content in keys.items():
                writer.add(f"{archive.KEYS}/{name}", content)
            if config:
                writer.add(archive.CONFIG, config.read_bytes())
            filled = {table for service in revisions for table in _copy_rows(service, snapshot[service], writer)}
            tally = _copy_blobs(shelf, list(revisions), writer)
            if not tally.blobs and filled & NAME_BLOBS:
                raise FailedPrecondition(
                    f"The database has logs or uploads, and {blob_place(layout, settings)} has none. "
                    "Name this server's with MOORAGE_BLOBS or --config."
                )
            if revisions["logs"][SCHEMAS["logs"].version_table] == SCHEMAS["logs"].head:
                _copy_merged(snapshot["logs"], dialects["logs"].reader, shelf, writer)
            if keys_in(layout.keys) != keys:
                raise FailedPrecondition("A key was replaced meanwhile. Take the backup again.")
            writer.finish()
    return tally


def keys_in(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in sorted(folder.glob("*")) if archive.KEY_NAME.fullmatch(file.name)}


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A private file that appears only if the block succeeds. It replaces nothing but an earlier backup."""
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise InvalidArgument(f"There is no folder {path.parent}.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as earlier:
            try:
                archive.Reader(earlier)
            except InvalidArgument:
                raise InvalidArgument(f"{path} exists, and is not a backup. Choose another name.") from None
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".moorage-backup-", delete=False) as draft:
        try:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    sync_folder(path.parent)


def _revisions_in(snapshot: Mapping[str, Connection], place: str) -> dict[str, dict[str, str]]:
    revisions: dict[str, dict[str, str]] = {}
    for service, connection in snapshot.items():
        for part in (CHASSIS_SCHEMA, SCHEMAS[service]):
            for revision in versions_of(connection, part):
                if not stores.is_known(service, part.version_table, revision):
                    raise FailedPrecondition(NEWER)
                revisions.setdefault(service, {})[part.version_table] = revision
    if missing := [service for service in FIRST_SERVICES if service not in revisions]:
        raise FailedPrecondition(
            f"The database {place} has nothing of {', '.join(missing)} that may be read. "
            "Name this server's with --database, as its owner."
        )
    return revisions


def _copy_rows(service: str, snapshot: Connection, writer: Writer) -> set[str]:
    """Returns the tables that have any."""
    filled = set()
    for name, table in dumps.tables_of(snapshot, SCHEMAS[service]).items():
        for number, batch in enumerate(dumps.batches(snapshot, table)):
            writer.add(f"{archive.ROWS}/{service}/{name}/{number}.jsonl", batch)
            filled.add(f"{service}/{name}")
    if service != "logs":  # the others' databases need not keep old rows while the blobs are copied
        snapshot.rollback()
    return filled


def _copy_blobs(shelf: Shelf, services: list[str], writer: Writer) -> Tally:
    tally = Tally()
    for key, size in (found for service in services for found in shelf.keys(f"{service}/")):
        with suppress(BlobMissing), shelf.open(key) as blob:  # it was merged or deleted just now
            writer.copy(f"{archive.BLOBS}/{key}", size, blob)
            tally.blobs, tally.size = tally.blobs + 1, tally.size + size
    return tally


def _copy_merged(snapshot: Connection, live: Engine, shelf: Shelf, writer: Writer) -> None:
    def read(key: str) -> bytes | None:
        with suppress(BlobMissing):
            return shelf.read(f"logs/{key}")
        return None

    for key, content in salvage.merged_since(snapshot, live, read):
        writer.add(f"{archive.BLOBS}/logs/{key}", content)
