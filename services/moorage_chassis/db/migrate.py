"""Brings a service's schema up to date."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, MetaData, String, column, insert, inspect, select, table
from sqlalchemy.exc import DBAPIError

from moorage.errors import FailedPrecondition, Unavailable
from moorage_chassis.db import tables
from moorage_chassis.db.dialects import Dialect
from moorage_chassis.world import World

if TYPE_CHECKING:
    from alembic.script import ScriptDirectory

log = logging.getLogger(__name__)

NEWER = "A newer version of Moorage has written this database. Upgrade Moorage to use it."
LONGEST_WAIT = 5


@dataclass(frozen=True)
class Schema:
    metadata: MetaData
    migrations: Path
    version_table: str = "service_version"

    @property
    def head(self) -> str:
        """A migration's file is named after its revision."""
        return max(file.name.partition("_")[0] for file in self.migrations.glob("[0-9]*.py"))

    def scripts(self) -> "ScriptDirectory":
        from alembic.script import ScriptDirectory

        return ScriptDirectory(self.migrations, version_locations=[self.migrations], messaging_opts={"quiet": True})


CHASSIS_SCHEMA = Schema(tables.Base.metadata, Path(__file__).parent / "migrations", "chassis_version")


def role_of(service: str) -> str:
    """On PostgreSQL, the name of a service's schema, and of the role that may use only that."""
    return f"moorage_{service}"


def migrate(dialect: Dialect, schema: Schema, world: World, then: Callable[[Connection], None] | None = None) -> None:
    """All of it is one transaction, `then` included, so a refusal or a crash leaves the database as it was."""
    with _transaction(dialect) as connection:
        dialect.begin_migration(connection)
        for part in (CHASSIS_SCHEMA, schema):
            if versions_of(connection, part) != [part.head]:
                upgrade(connection, part)
        if connection.scalar(select(tables.ServiceState.generation)) is None:
            connection.execute(insert(tables.ServiceState).values(generation=world.new_id()))
        if then:
            then(connection)


async def migrate_or_wait(dialect: Dialect, schema: Schema, world: World, service: str) -> None:
    """A service's own role may not change tables, and may not even exist yet. It waits for `moorage migrate`."""
    backoff = world.backoff(LONGEST_WAIT)
    while True:
        try:
            return migrate(dialect, schema, world)
        except Unavailable as error:
            if dialect.writer.url.username != role_of(service):
                raise
            log.warning("waiting for the database, and for this version's `moorage migrate --roles`. %s", error)
        await asyncio.sleep(backoff.next_delay())


def refuse_newer(dialect: Dialect, schema: Schema) -> None:
    """It changes nothing."""
    known = [(part, revisions_of(part)) for part in (CHASSIS_SCHEMA, schema)]
    with _transaction(dialect) as connection:
        if any(not revisions.issuperset(versions_of(connection, part)) for part, revisions in known):
            raise FailedPrecondition(NEWER)


@contextmanager
def _transaction(dialect: Dialect) -> Iterator[Connection]:
    try:
        with dialect.writer.begin() as connection:
            yield connection
    except DBAPIError as error:
        place = dialect.writer.url.set(drivername=dialect.writer.name, query={})
        raise Unavailable(f"Cannot use the database {place}: {str(error.orig).strip()}") from error


def versions_of(connection: Connection, schema: Schema) -> list[str]:
    """Asked without Alembic, which is slow to load and which a restart does not need."""
    versions = select(column("version_num", String)).select_from(table(schema.version_table))
    return list(connection.scalars(versions)) if inspect(connection).has_table(schema.version_table) else []


def revisions_of(schema: Schema) -> set[str]:
    return {script.revision for script in schema.scripts().walk_revisions()}


def upgrade(connection: Connection, schema: Schema, to: str = "head") -> None:
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep

    scripts = schema.scripts()

    def steps(current: tuple[str, ...], _: MigrationContext) -> list[MigrationStep]:
        if not revisions_of(schema).issuperset(current):
            raise FailedPrecondition(NEWER)
        pending = reversed(list(scripts.iterate_revisions(to, current, implicit_base=True)))
        return [MigrationStep.upgrade_from_script(scripts.revision_map, script) for script in pending]

    options = {"fn": steps, "version_table": schema.version_table, "target_metadata": schema.metadata}
    context = MigrationContext.configure(connection, opts={"script": scripts, **options})
    with Operations.context(context):
        context.run_migrations()
