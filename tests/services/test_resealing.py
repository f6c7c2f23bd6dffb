"""Rotating the encryption key, on every service's real schema."""

import itertools
from contextlib import closing
from datetime import UTC, datetime

import pytest
from cryptography.fernet import Fernet
from sqlalchemy import MetaData, delete, insert, select

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import FailedPrecondition
from moorage_chassis.db import resealing
from moorage_chassis.db.database import Database
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.tables import Receipt
from moorage_chassis.vault import Keyring, Vault
from moorage_chassis.world import World
from moorage_server.layout import WITH_DATABASE
from tests.services.test_migrations import SERVICES, schema_of

SECRET = b"a secret that spills out of its page" * 200


class Crash(BaseException):
    pass


@pytest.fixture
def key_file(tmp_path):
    (file := tmp_path / "keys" / "encryption.key").parent.mkdir()
    file.write_bytes(Fernet.generate_key())
    return file


def vault_of(key_file):
    return Vault(key_file.read_text())


def keep(dialect, vault, name):
    """In a table that every service has."""
    row = {"caller_id": "", "request_id": name, "resource_id": "", "time": datetime.now(UTC)}
    with dialect.writer.begin() as connection:
        connection.execute(insert(Receipt).values(fingerprint=vault.seal(SECRET), **row))


def kept(dialect):
    with dialect.reader.connect() as connection:
        return connection.scalars(select(Receipt.fingerprint)).all()


def test_every_service_with_a_database_is_rotated():
    assert sorted(f"moorage_{name}" for name in WITH_DATABASE) == SERVICES


def test_every_sealed_column_is_sealed_again(open_database, key_file):
    """A row in each table, as the database itself describes it, with a sealed value wherever a service keeps one."""
    old, databases, columns = vault_of(key_file), {}, []
    fillers = {str: "x", int: 1, float: 1.0, bool: True, bytes: b"x", datetime: datetime.now(UTC)}
    for package in SERVICES:
        if not any("sealed" in each.name for table in schema_of(package).metadata.tables.values() for each in table.c):
            continue
        dialect = databases[package] = open_database(package, schema_of(package)).dialect
        (metadata := MetaData()).reflect(dialect.writer)
        with dialect.writer.begin() as connection:
            for table in (each for each in metadata.sorted_tables if each.name in schema_of(package).metadata.tables):
                sealed = [each for each in table.c if "sealed" in each.name]
                row = {each: fillers.get(each.type.python_type, {}) for each in table.c if not each.nullable}
                connection.execute(insert(table).values(row | dict.fromkeys(sealed, old.seal(SECRET))))
                columns += [(dialect, each) for each in sealed]
    assert resealing.rotate(key_file, databases) == len(columns) >= 12
    new = Fernet(*Keyring.parse(key_file.read_text()).keys)
    for dialect, column in columns:
        with dialect.reader.connect() as connection:
            sealed = connection.scalar(select(column))
        assert new.decrypt(sealed) == SECRET
        with pytest.raises(FailedPrecondition):
            old.unseal(sealed)


def test_a_crash_at_any_step_loses_nothing_and_the_next_try_finishes(open_database, key_file, monkeypatch):
    databases = {name: open_database(name, schema_of("moorage_logs")).dialect for name in ("first", "second")}
    first, spec, steps_left = vault_of(key_file), RunSpec(name="any"), [0]

    def crashing(step):
        def run(*arguments):
            result, steps_left[0] = step(*arguments), steps_left[0] - 1
            if not steps_left[0]:
                raise Crash
            return result

        return run

    for owner, step in ((resealing, "write_private"), (Vault, "seal"), (type(databases["first"]), "purge")):
        monkeypatch.setattr(owner, step, crashing(getattr(owner, step)))
    for name, dialect in itertools.product("ab", databases.values()):
        keep(dialect, first, name)
    for crashes in itertools.count():
        steps_left[0] = crashes + 1
        try:
            resealing.rotate(key_file, databases)
            break
        except Crash:
            pass
        finally:
            vault = vault_of(key_file)
            assert [vault.unseal(each) for dialect in databases.values() for each in kept(dialect)] == [SECRET] * 4
            assert (vault.fingerprint(spec), vault.derive("it")) == (first.fingerprint(spec), first.derive("it"))
    assert (crashes, len(vault.key_ids)) == (8, 1)
    assert vault.key_ids != first.key_ids


@pytest.mark.parametrize("open_database", ["sqlite"], indirect=True)
def test_sqlites_files_keep_nothing_that_the_old_key_opens(open_database, key_file, tmp_path):
    dialect = open_database("any", schema_of("moorage_logs")).dialect
    for name in "abc":
        keep(dialect, vault_of(key_file), name)
    pieces = [sealed[start : start + 40] for sealed in kept(dialect) for start in range(40, len(SECRET), 500)]
    with dialect.writer.begin() as connection:
        connection.execute(delete(Receipt).where(Receipt.request_id != "a"))

    def remains():
        return [piece for file in tmp_path.glob("any.db*") for piece in pieces if piece in file.read_bytes()]

    assert remains()
    resealing.rotate(key_file, {"any": dialect})
    assert remains() == []


async def test_a_replica_that_still_has_the_old_key_can_write_no_more(open_database, key_file):
    dialect = open_database("any", schema_of("moorage_logs")).dialect
    with closing(Database(dialect, World(), vault_of(key_file).key_ids)) as stale:
        await stale.write(lambda tx: None)
        resealing.rotate(key_file, {"any": dialect})
        with pytest.raises(FailedPrecondition, match="another encryption key"):
            await stale.write(lambda tx: None)
    with closing(Database(dialect, World(), vault_of(key_file).key_ids)) as restarted:
        await restarted.write(lambda tx: None)


def test_a_database_that_is_not_the_keys_own_is_left_alone_and_so_is_the_key(open_database, key_file, tmp_path):
    foreign, before = open_database("any", schema_of("moorage_logs")).dialect, key_file.read_text()
    keep(foreign, Vault(Fernet.generate_key().decode()), "a")
    for dialect, why in ((foreign, "another encryption key"), (open_dialect(tmp_path, "new", World()), "has nothing")):
        with pytest.raises(FailedPrecondition, match=why):
            resealing.rotate(key_file, {"any": dialect})
    assert key_file.read_text() == before


@pytest.mark.parametrize("text", ["", "short", "root=AAAA"])
def test_a_damaged_key_file_is_named(text):
    with pytest.raises(FailedPrecondition, match="is damaged"):
        Vault(text)
