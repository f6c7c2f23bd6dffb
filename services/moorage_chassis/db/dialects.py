"""Everything that differs between SQLite and PostgreSQL."""

import asyncio
import logging
import sqlite3
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.schema import CreateSchema

from moorage_chassis.wakeups import Wakeups
from moorage_chassis.world import World

log = logging.getLogger(__name__)

READERS = 4
MAX_NOTIFY_PAYLOAD = 7000
EVERY_TOPIC = "*"
# A database that has vanished without a word, as in a failover, would otherwise hold a thread for many minutes.
_LINK = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "target_session_attrs": "read-write",  # of a URL's several hosts
}


class Dialect(Protocol):
    reader: Engine
    """Its transactions see one unchanging state."""
    writer: Engine

    def begin_migration(self, connection: Connection) -> None:
        """Keeps other replicas out, and makes room for the tables."""

    def announce(self, connection: Connection, topics: Collection[str]) -> None:
        """Wakes other replicas when the transaction commits."""

    async def listen(self, wakeups: Wakeups) -> None:
        """Passes on what other replicas announce."""

    def purge(self) -> None:
        """Removes from its files what was overwritten or deleted."""


def open_dialect(database: str | Path, service: str, world: World) -> Dialect:
    """`database` is a folder for SQLite's files, or a PostgreSQL URL."""
    if isinstance(database, Path):
        return Sqlite(database / f"{service}.db")
    return Postgres(make_url(database), f"moorage_{service}", world)


class Sqlite:
    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self.reader = self._engine(file, "BEGIN", READERS)
        self.writer = self._engine(file, "BEGIN IMMEDIATE", 1)

    @staticmethod
    def _engine(file: Path, begin: str, connections: int) -> Engine:
        url = URL.create("sqlite", database=str(file))
        engine = create_engine(url, pool_size=connections, hide_parameters=True, connect_args={"timeout": 30})

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _: object) -> None:
            connection.isolation_level = None  # or the driver would begin only at the first write
            connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")

        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
        return engine

    def begin_migration(self, connection: Connection) -> None:
        """BEGIN IMMEDIATE has already locked the file."""

    def announce(self, connection: Connection, topics: Collection[str]) -> None:
        """A file has one replica."""

    async def listen(self, wakeups: Wakeups) -> None:
        """A file has one replica."""

    def purge(self) -> None:
        with self.writer.connect() as connection:
            raw: Any = connection.connection.driver_connection  # since VACUUM cannot run in a transaction
            try:
                raw.execute("VACUUM")
                if raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("another program is reading it")
            except sqlite3.Error as error:
                raise OperationalError(None, None, error) from None


class Postgres:
    def __init__(self, url: URL, schema: str, world: World) -> None:
        defaults = {key: str(value) for key, value in _LINK.items() if key not in url.query}
        self._url = url.set(drivername="postgresql+psycopg").update_query_dict(defaults)
        self._schema = schema
        self._world = world
        self._sender = world.new_id()
        self.reader = self._engine("REPEATABLE READ", READERS)
        self.writer = self._engine("READ COMMITTED", 1)

    def _engine(self, isolation: str, connections: int) -> Engine:
        # The idle limit frees the write lock of a replica that froze inside a transaction.
        options = f"-c search_path={self._schema} -c idle_in_transaction_session_timeout=10000"
        return create_engine(
            self._url,
            pool_size=connections,
            isolation_level=isolation,
            hide_parameters=True,
            connect_args={"options": options, "client_encoding": "utf8"},
        )

    def begin_migration(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(self._schema.encode()))))
        # CREATE SCHEMA IF NOT EXISTS would need a right that a role with a ready-made schema lacks.
        if connection.scalar(select(func.current_schema())) is None:
            connection.execute(CreateSchema(self._schema))

    def announce(self, connection: Connection, topics: Collection[str]) -> None:
        payload = " ".join(topics)
        if len(payload) > MAX_NOTIFY_PAYLOAD:
            payload = EVERY_TOPIC
        connection.execute(select(func.pg_notify(self._schema, f"{self._sender} {payload}")))

    def purge(self) -> None:
        """Its files are its admin's: old rows stay in them, and in its WAL, until their room is used again."""

    async def listen(self, wakeups: Wakeups) -> None:
        import psycopg  # not loaded where SQLite is used

        _, parameters = self.writer.dialect.create_connect_args(self._url)
        backoff = self._world.backoff(5)
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(**parameters, autocommit=True) as connection:
                    await connection.execute(f"LISTEN {self._schema}")
                    backoff.reset()
                    wakeups.fire_all()  # for whatever was announced while nobody listened
                    async for notice in connection.notifies():
                        sender, *topics = notice.payload.split()
                        if topics == [EVERY_TOPIC]:
                            wakeups.fire_all()
                        elif sender != self._sender:
                            wakeups.fire(topics)
            except psycopg.OperationalError as error:
                log.warning("lost the database's notifications: %s", error)
            await asyncio.sleep(backoff.next_delay())
