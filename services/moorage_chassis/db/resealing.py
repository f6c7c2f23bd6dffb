"""Replaces the encryption key. Whenever this stops, the key file can unseal all that is stored.

Sealed values are known by their form, in the tables that the database itself lists, so no service has to declare them.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, LargeBinary, MetaData, func, inspect, select, update
from sqlalchemy.exc import DBAPIError

from moorage.errors import FailedPrecondition, Unavailable
from moorage.home import write_private
from moorage_chassis.db.dialects import Dialect
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.vault import SEALED_PREFIX, Keyring, Vault


class _Cell(NamedTuple):
    column: Column[bytes]
    row: list[ColumnElement[bool]]
    secret: bytes


def rotate(key_file: Path, databases: Mapping[str, Dialect]) -> int:
    """`databases` has every service's, by its name. Returns how many values were sealed again."""
    ring = Keyring.parse(key_file.read_text())
    for service, dialect in databases.items():
        with _explained(service), dialect.writer.begin() as connection:
            _check(connection, service, Vault(ring.text))
    _store(key_file, ring := ring.with_new_key())
    count = 0
    for service, dialect in databases.items():
        with _explained(service):
            with dialect.writer.begin() as connection:
                count += _reseal(connection, Vault(ring.text))
            dialect.purge()
    _store(key_file, ring.without_old_keys())
    return count


def _check(connection: Connection, service: str, vault: Vault) -> None:
    """With the wrong database, the key that the right one needs would be dropped."""
    if not inspect(connection).has_table(ServiceState.__tablename__):
        raise FailedPrecondition(f"That database has nothing of the {service} service, so it is not this server's.")
    for _ in _sealed_cells(connection, vault):
        pass


def _reseal(connection: Connection, vault: Vault) -> int:
    # First, since this row's lock waits for a write with the old key, and its value then keeps out any other.
    connection.execute(update(ServiceState).values(key_id=vault.key_ids[0]))
    count = 0
    for column, row, secret in _sealed_cells(connection, vault):
        count += connection.execute(update(column.table).where(*row).values({column: vault.seal(secret)})).rowcount
    return count


def _sealed_cells(connection: Connection, vault: Vault) -> Iterator[_Cell]:
    (metadata := MetaData()).reflect(connection)
    for table in metadata.tables.values():
        for column in (each for each in table.columns if isinstance(each.type, LargeBinary)):
            is_sealed = func.substr(column, 1, len(SEALED_PREFIX), type_=LargeBinary) == SEALED_PREFIX
            keys: Any = connection.execute(select(*table.primary_key).where(is_sealed)).all()
            for key in keys:  # one value at a time, since each may have a megabyte
                row = [part == value for part, value in zip(table.primary_key, key, strict=True)]
                if sealed := connection.scalar(select(column).where(*row)):
                    yield _Cell(column, row, vault.unseal(sealed))


def _store(key_file: Path, ring: Keyring) -> None:
    """The folder is synced too, or a power cut could undo this and keep what is sealed next."""
    for draft in key_file.parent.glob("tmp*"):  # what a crash has left may hold an old key
        draft.unlink()
    write_private(key_file, ring.text)
    folder = os.open(key_file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def _explained(service: str) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        raise Unavailable(f"The {service} service's database failed, and the old key is kept: {cause}") from error
