"""`moorage make-keys` and `migrate`, for an owner who is no superuser, as on a managed PostgreSQL."""

import asyncio
import importlib
from contextlib import closing

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.errors import InsufficientPrivilege
from sqlalchemy import make_url, select, text

from moorage.cli.main import cli
from moorage_chassis.db.database import Database
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import migrate_or_wait
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.world import World
from moorage_server.authority import Authority
from moorage_server.layout import WITH_DATABASE
from tests.support.postgres import Postgres

TRICKY = "it's 100% {a} :b \\ $c"


def moorage(*arguments, code=0):
    done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return " ".join(done.output.split())


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def schema_of(service):
    return importlib.import_module(f"moorage_{service}.tables").SCHEMA


class Managed:
    """A database that only its owner may enter, on a server that asks everyone else for a password."""

    def __init__(self, server, keys):
        self.keys, self._admin = keys, make_url(server.new_database())
        self.name = self._admin.database
        self.url = self._admin.set(username="keeper", password="secret").render_as_string(hide_password=False)
        self.as_admin(f"ALTER DATABASE {self.name} OWNER TO keeper; REVOKE ALL ON DATABASE {self.name} FROM PUBLIC")

    def as_admin(self, statement):
        with psycopg.connect(str(self._admin), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def migrate(self, code=0):
        return moorage("migrate", "--database", self.url, "--roles", self.keys, code=code)

    def login(self, service):
        return {"user": f"moorage_{service}", "password": (self.keys / f"password-{service}").read_text()}

    def connect(self, service):
        return psycopg.connect(self.url, autocommit=True, **self.login(service))

    def open(self, service):
        url = self._admin.set(username=f"moorage_{service}", password=self.login(service)["password"])
        return closing(Database(open_dialect(url.render_as_string(hide_password=False), service, World()), World()))


@pytest.fixture(scope="module")
def server():
    """One of its own, since a server's databases share their roles."""
    with closing(Postgres()) as server, psycopg.connect(server.new_database(), autocommit=True) as connection:
        connection.execute("CREATE ROLE keeper LOGIN CREATEROLE PASSWORD 'secret'")
        with open(connection.execute("SHOW hba_file").fetchone()[0], "w") as rules:
            rules.write("local all moorage trust\nlocal all all scram-sha-256\n")
        connection.execute("ALTER SYSTEM SET fsync = off")
        connection.execute("SELECT pg_reload_conf()")
        yield server


@pytest.fixture
def keys(tmp_path):
    moorage("make-keys", tmp_path / "keys")
    return tmp_path / "keys"


@pytest.fixture
def managed(server, keys):
    database = Managed(server, keys)
    yield database
    for (role,) in database.as_admin("SELECT rolname FROM pg_roles WHERE rolname ~ '^moorage_'"):
        database.as_admin(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_keys_are_private_distinct_and_never_replaced(keys):
    made = contents(keys)
    assert {"service.key", "encryption.key", "installation.key", "ca.key", "ca.crt", "password-jobs"} < made.keys()
    assert len(set(made.values())) == len(made)
    assert not any(path.stat().st_mode & 0o077 for path in (keys, *keys.iterdir()))
    assert Authority(keys).certificate.encode() == made["ca.crt"]
    assert "is not empty" in moorage("make-keys", keys, code=1)
    assert contents(keys) == made
    assert list(keys.parent.iterdir()) == [keys]


def test_bad_passwords_are_refused_before_the_database_is_asked(keys):
    migrate = ("migrate", "--database", f"postgresql:///absent?host={keys}", "--roles", keys)
    assert "--roles needs PostgreSQL" in moorage("migrate", "--roles", keys, code=2)
    assert "Cannot use the database" in moorage(*migrate, code=1)
    for bad in (b"", b"typed\n", b"\xff"):
        (keys / "password-logs").write_bytes(bad)
        assert "without a line end" in moorage(*migrate, code=1)
    (keys / "password-logs").unlink()
    assert "There is no" in moorage(*migrate, code=1)


@pytest.mark.postgres
async def test_a_service_waits_for_its_role_and_then_has_its_own_schema_alone(managed, caplog):
    (managed.keys / "password-jobs").write_text(TRICKY)
    with managed.open("jobs") as early:
        starting = asyncio.create_task(migrate_or_wait(early.dialect, schema_of("jobs"), World(), "jobs"))
        await asyncio.sleep(0)
        assert "waiting for the database, and for this version's `moorage migrate --roles`" in caplog.text
        assert TRICKY not in caplog.text
        managed.migrate()
        await starting

    for service in WITH_DATABASE:
        with managed.open(service) as db:
            await migrate_or_wait(db.dialect, schema_of(service), World(), service)
            assert await db.write(lambda tx: tx.session.scalar(text("SELECT nextval('events_id_seq')"))) == 1
            assert await db.read(lambda session: session.scalar(select(ServiceState.revision))) == 1
        usable = managed.as_admin(f"""
            SELECT schemaname, tablename FROM pg_tables WHERE schemaname ~ '^moorage_' AND
            has_table_privilege('moorage_{service}', schemaname || '.' || tablename, 'SELECT, INSERT, UPDATE, DELETE')
        """)
        assert {schema for schema, _ in usable} == {f"moorage_{service}"}
        assert {table for _, table in usable} > schema_of(service).metadata.tables.keys()

    with managed.connect("logs") as logs:
        for statement in (
            "SELECT * FROM moorage_jobs.runs",
            "DROP TABLE moorage_logs.events",
            "CREATE TABLE moorage_logs.extra ()",
            "CREATE SCHEMA extra",
            "SET ROLE moorage_jobs",
        ):
            with pytest.raises(InsufficientPrivilege):
                logs.execute(statement)


@pytest.mark.postgres
def test_migrating_again_keeps_the_rows_and_takes_a_new_password(managed, server):
    managed.migrate()
    state, old = managed.as_admin("TABLE moorage_jobs.service_state"), managed.login("jobs")
    (managed.keys / "password-jobs").write_text("another")
    managed.migrate()
    with managed.connect("jobs") as jobs:
        assert jobs.execute("TABLE service_state").fetchall() == state
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(managed.url, **old)

    (managed.keys / "password-accounts").write_text("of a second installation")
    second = Managed(server, managed.keys)
    assert f"serves the database `{managed.name}`" in second.migrate(code=1)
    assert second.as_admin("SELECT nspname FROM pg_namespace WHERE nspname ~ '^moorage_'") == []


@pytest.mark.postgres
def test_one_newer_schema_leaves_all_untouched(managed):
    last = f"moorage_{WITH_DATABASE[-1]}"
    managed.as_admin(f"""
        SET ROLE keeper; CREATE SCHEMA {last}; CREATE TABLE {last}.service_version AS SELECT '9999' AS version_num
    """)
    assert "newer version" in managed.migrate(code=1)
    assert managed.as_admin("SELECT count(*) FROM pg_tables WHERE schemaname ~ '^moorage_'") == [(1,)]
    assert managed.as_admin("SELECT count(*) FROM pg_roles WHERE rolname ~ '^moorage_'") == [(0,)]


@pytest.mark.postgres
def test_an_owner_who_may_not_make_roles_is_told(managed):
    managed.as_admin("ALTER ROLE keeper NOCREATEROLE")
    try:
        assert "permission denied to create role" in managed.migrate(code=1)
    finally:
        managed.as_admin("ALTER ROLE keeper CREATEROLE")
