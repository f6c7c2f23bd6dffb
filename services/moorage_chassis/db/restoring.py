"""Replaces one service's tables with those of a backup."""

from collections.abc import Callable, Mapping
from datetime import datetime

from sqlalchemy import Connection, MetaData, inspect, select
from sqlalchemy.orm import Session

from moorage_chassis.db import dumps
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.migrate import CHASSIS_SCHEMA, Schema, upgrade
from moorage_chassis.db.tables import Bookmark, ServiceState
from moorage_chassis.world import World

STATE = ServiceState.__tablename__


class Restoration:
    """It works in the caller's transaction. The rows go into the tables of their own time, and are migrated there."""

    def __init__(self, connection: Connection, schema: Schema, revisions: Mapping[str, str]) -> None:
        """`revisions` is by version table. It is empty for a service that is younger than the backup."""
        self._connection = connection
        self._schema = schema
        dumps.lift_time_limits(connection)
        (present := MetaData()).reflect(connection)
        present.drop_all(connection)
        for part in (CHASSIS_SCHEMA, schema):
            upgrade(connection, part, revisions.get(part.version_table, "head"))
        self._tables = dumps.tables_of(connection, schema)
        for table in reversed(self._tables.values()):  # a migration may have added rows
            connection.execute(table.delete())

    def add(self, table: str, batch: bytes) -> None:
        dumps.insert(self._connection, self._tables[table], batch)

    def migrate(self) -> str | None:
        """Returns the generation that the backup has."""
        for table in self._tables.values():
            dumps.reset_sequences(self._connection, table)
        for part in (CHASSIS_SCHEMA, self._schema):
            upgrade(self._connection, part)
        return self._connection.scalar(select(ServiceState.generation))

    def renew(
        self,
        generation: str,
        successors: Mapping[str, str],
        backup_time: datetime,
        world: World,
        then: Callable[[Transaction], None],
    ) -> None:
        """Voids every cursor that is out there, since it may be ahead. Bookmarks are of the same instant, and stay.

        `successors` has the new generation for each old one, of all services.
        """
        with Session(self._connection) as session:
            state = session.scalar(select(ServiceState)) or ServiceState(revision=0, epoch=0)
            state.generation, state.backup_time, state.revision = generation, backup_time, state.revision + 1
            state.epoch, state.leader, state.lease_until = state.epoch + 1, "", None
            session.add(state)
            for bookmark in session.scalars(select(Bookmark)).all():
                old, _, position = bookmark.cursor.partition(":")
                if old in successors:
                    bookmark.cursor = f"{successors[old]}:{position}"
            then(transaction := Transaction(session, state.revision, world.now(), world))
            transaction.write_events()
            session.flush()


def has_rows(connection: Connection, schema: Schema) -> bool:
    """Tables that were only migrated have none that count."""
    tables = (table for table in dumps.tables_of(connection, schema).values() if table.name != STATE)
    return any(connection.scalar(select(1).select_from(table).limit(1)) for table in tables)


def lease_of(connection: Connection) -> datetime | None:
    return connection.scalar(select(ServiceState.lease_until)) if inspect(connection).has_table(STATE) else None
