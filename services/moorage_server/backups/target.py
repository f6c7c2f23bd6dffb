"""Whether an installation may be restored into. Nothing here changes it."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from moorage.errors import FailedPrecondition, Unavailable
from moorage_chassis.blobs import Shelf
from moorage_chassis.db import restoring
from moorage_chassis.leader import LEASE
from moorage_server import stores
from moorage_server.backups.taking import ENCRYPTION_KEY, keys_in
from moorage_server.layout import SERVICES, Layout
from moorage_server.pid_files import PidFile
from moorage_server.stores import SCHEMAS, Place

POLL = 0.5


def refuse_running(layout: Layout, place: Place, say: Callable[[str], None]) -> None:
    if any(PidFile(layout.pid_file(name)).is_held() for name in ("server", *SERVICES)):
        raise FailedPrecondition("The server is running. Run `moorage down` first: jobs will go on.")
    leases = stores.leases(place)
    if not leases or (last := max(leases.values())) <= datetime.now(UTC):
        return
    say("A service has used the database just now. Waiting to see whether it still runs.")
    deadline = min(last, datetime.now(UTC) + LEASE)
    while datetime.now(UTC) < deadline:
        time.sleep(POLL)
        if renewed := [name for name, until in stores.leases(place).items() if until != leases.get(name)]:
            raise FailedPrecondition(f"The {renewed[0]} service is running on that database. Stop all services first.")


def refuse_occupied(layout: Layout, place: Place, shelf: Shelf, keys: Mapping[str, bytes]) -> None:
    if found := list(_occupants(layout, place, shelf, keys)):
        raise FailedPrecondition(
            f"The installation is not empty: {', and '.join(found)}. Add --force to replace what is there."
        )


def keys_to_write(layout: Layout, keys: Mapping[str, bytes]) -> dict[str, bytes]:
    """None where they are mounted already."""
    present = keys_in(layout.keys)
    changed = {name: content for name, content in keys.items() if present.get(name, b"").strip() != content.strip()}
    if changed and layout.keys.exists() and not os.access(layout.keys, os.W_OK):
        raise FailedPrecondition(
            f"{layout.keys} lacks the backup's {', '.join(changed)}, and cannot be written. "
            "`tar xzf FILE keys` takes them out of the backup."
        )
    return changed


def _occupants(layout: Layout, place: Place, shelf: Shelf, keys: Mapping[str, bytes]) -> Iterator[str]:
    if _has_rows(place):
        yield f"the database {stores.name_of(place)} has data"
    # With the same key they are this installation's own, as in a move to another database.
    if ENCRYPTION_KEY in keys and any(next(shelf.keys(f"{service}/"), None) for service in SCHEMAS):
        yield "the blob store has logs or uploads"
    if keys.keys() & keys_in(layout.keys):
        yield f"{layout.keys} has other keys"


def _has_rows(place: Place) -> bool:
    for service in stores.services_in(place):
        try:
            with stores.databases(place, [service]) as opened, opened[service].reader.connect() as connection:
                if restoring.has_rows(connection, SCHEMAS[service]):
                    return True
        except Unavailable:
            if isinstance(place, Path):  # a damaged file
                return True
            raise
    return False
