"""Checks of what the server's own machine has: keys, databases, blobs and room."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from cryptography import x509
from sqlalchemy import Connection, select

from moorage.config.server import Settings
from moorage.errors import FailedPrecondition, Unavailable
from moorage.units import GB, format_bytes
from moorage_chassis.db.migrate import CHASSIS_SCHEMA, revisions_of, versions_of
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.vault import Keyring
from moorage_server import stores
from moorage_server.checks.findings import Finding, Report, expiry, ok, problem, run, warning
from moorage_server.layout import KEYS, Layout
from moorage_server.stores import SCHEMAS, Place
from moorage_server.wiring import blob_place, database_of

KEY_FILES = tuple(f"{name}.key" for name in (*KEYS, "ca"))
FROM_BACKUP = "Put it back from a backup: `tar xzf FILE keys`."
# The share of a disk that should be free, and the size that is enough on any.
LOW, FULL = (0.1, 20 * GB), (0.02, GB)


def report(layout: Layout, settings: Settings) -> Report:
    place = database_of(layout, settings)
    yield from run("keys", partial(_keys, layout.keys), FROM_BACKUP, "They are all there, and private.")
    advice = "See that it runs, and that `database` names it." if isinstance(place, str) else "Restore a backup."
    yield from run("database", partial(_database, layout, place), advice)
    yield from run("blobs", partial(_blobs, layout, settings), "See to `blobs`, `s3_endpoint` and the credentials.")
    yield from run("disk", partial(_room, layout, settings), "See that the folder is there.")
    yield from run("certificates", partial(_certificates, layout, settings), "Put the file back.")


def is_led(layout: Layout, settings: Settings) -> bool:
    """Whether a service holds a lease, as those of `moorage serve` do."""
    with suppress(Unavailable):
        return any(until > datetime.now(UTC) for until in stores.leases(database_of(layout, settings)).values())
    return False


def _keys(folder: Path) -> Iterator[Finding]:
    is_mounted = folder.is_dir() and not os.access(folder, os.W_OK)  # a Secret's files belong to root, and a group
    for file in (folder / name for name in KEY_FILES):
        if not file.exists() or not file.read_bytes().strip():
            yield problem(f"{file} is missing or empty.", FROM_BACKUP)
        elif file.stat().st_mode & (stat.S_IRWXO if is_mounted else stat.S_IRWXO | stat.S_IRWXG):
            yield problem(f"Other users may use {file}.", f"Run `chmod 600 {file}`.")
    ring = folder / "encryption.key"
    if ring.exists() and len(Keyring.parse(ring.read_text(errors="replace")).keys) > 1:
        yield warning("A rotation of the encryption key was cut short.", "Run `moorage rotate-key encryption` again.")


def _database(layout: Layout, place: Place) -> Iterator[Finding]:
    name, current, older, newer = stores.name_of(place), {}, [], []
    with stores.databases(place, stores.services_in(place)) as dialects:
        for service, dialect in dialects.items():
            with dialect.reader.connect() as connection:
                found = [(part, versions_of(connection, part)) for part in (CHASSIS_SCHEMA, SCHEMAS[service])]
                if all(versions == [part.head] for part, versions in found):
                    current[service] = connection.scalar(select(ServiceState.backup_time))
                elif not all(revisions_of(part).issuperset(versions) for part, versions in found):
                    newer.append(service)
                elif any(versions for _, versions in found):
                    older.append(service)
                if service == "accounts" and service in current:
                    yield from _encryption(layout, connection)
    missing = [service for service in SCHEMAS if service not in (*current, *older, *newer)]
    yield from _versions(name, current, older, newer, missing)


def _versions(
    name: str, current: Mapping[str, datetime | None], older: list[str], newer: list[str], missing: list[str]
) -> Iterator[Finding]:
    if newer:
        yield problem(f"A newer version has written the tables of {', '.join(newer)}.", "Upgrade Moorage.")
    if older:
        advice = "Take a backup. `moorage up` or `moorage migrate` then migrates them."
        yield warning(f"The tables of {', '.join(older)} are from an earlier version.", advice)
    if missing:
        advice = "Name the server's own with --database, as its owner. If they are lost, restore a backup."
        yield problem(f"{name} has no tables of {', '.join(missing)} that may be read.", advice)
    if len({current[service] for service in stores.FIRST_SERVICES if service in current}) > 1:
        yield problem("Its services are not from one backup: a restore was cut short.", "Restore again, with --force.")
    elif not (newer or older or missing):
        yield ok(f"{name} answers, and its tables are current.")


def _encryption(layout: Layout, accounts: Connection) -> Iterator[Finding]:
    try:
        stores.check_key(accounts, layout.key_file("encryption").read_bytes())
    except (FailedPrecondition, OSError):
        yield problem("keys/encryption.key does not open its secrets.", FROM_BACKUP)


def _blobs(layout: Layout, settings: Settings) -> Iterator[Finding]:
    place = blob_place(layout, settings)
    next(stores.shelf_of(layout, settings).keys("logs/"), None)
    if isinstance(place, str):
        yield ok(f"{place} can be listed.")
    elif not place.is_dir():
        yield warning(f"There is no folder {place}.", "If it had logs and uploads, mount it or restore a backup.")
    elif not os.access(place, os.W_OK):
        yield problem(f"{place} cannot be written.", "Give it to the user that the server runs as.")
    else:
        yield ok(f"{place} can be read and written.")


def _room(layout: Layout, settings: Settings) -> Iterator[Finding]:
    places = blob_place(layout, settings), database_of(layout, settings), layout.home
    disks = {place.stat().st_dev: place for place in places if isinstance(place, Path) and place.exists()}
    for folder in disks.values():
        disk = shutil.disk_usage(folder)
        message = f"The disk of {folder} has {format_bytes(disk.free)} of {format_bytes(disk.total)} free."
        advice = "Make room, delete runs, or set `keep_runs` and `keep_logs`."
        is_low, is_full = (disk.free < min(disk.total * share, size) for share, size in (LOW, FULL))
        yield problem(message, advice) if is_full else warning(message, advice) if is_low else ok(message)


def _certificates(layout: Layout, settings: Settings) -> Iterator[Finding]:
    files = {layout.keys / "ca.key": FROM_BACKUP} if (layout.keys / "ca.key").exists() else {}
    if settings.tls_certificate:
        files[Path(settings.tls_certificate)] = "Renew it, and restart the server."
    for file, advice in files.items():
        try:
            certificate = x509.load_pem_x509_certificate(file.read_bytes())
        except ValueError:
            yield problem(f"{file} has no certificate in PEM.", advice)
        else:
            yield expiry(f"The certificate in {file}", certificate.not_valid_after_utc, advice)
