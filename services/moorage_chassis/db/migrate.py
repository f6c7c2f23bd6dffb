"""Brings a service's schema up to date when it starts."""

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


def migrate(dialect: Dialect, schema: Schema, world: World) -> None:
    """All of it is one transaction, so a refusal or a crash leaves the database as it was."""
    try:
        with dialect.writer.begin() as connection:
            dialect.begin_migration(connection)
            for part in (CHASSIS_SCHEMA, schema):
                if not _is_current(connection, part):
                    upgrade(connection, part)
            if connection.scalar(select(tables.ServiceState.generation)) is None:
                connection.execute(insert(tables.ServiceState).values(generation=world.new_id()))
    except DBAPIError as error:
        place = dialect.writer.url.set(drivername=dialect.writer.name, query={})
        raise Unavailable(f"Cannot use the database {place}: {str(error.orig).strip()}") from error


def _is_current(connection: Connection, schema: Schema) -> bool:
    """Asked without Alembic, which is slow to load and which a restart does not need."""
    versions = select(column("version_num", String)).select_from(table(schema.version_table))
    return inspect(connection).has_table(schema.version_table) and connection.scalars(versions).all() == [schema.head]


def upgrade(connection: Connection, schema: Schema) -> None:
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep

    scripts = schema.scripts()

    def steps(current: tuple[str, ...], _: MigrationContext) -> list[MigrationStep]:
        if not set(current) <= {script.revision for script in scripts.walk_revisions()}:
            raise FailedPrecondition("A newer version of Moorage has written this database. Upgrade Moorage to use it.")
        pending = reversed(list(scripts.iterate_revisions("head", current, implicit_base=True)))
        return [MigrationStep.upgrade_from_script(scripts.revision_map, script) for script in pending]

    options = {"fn": steps, "version_table": schema.version_table, "target_metadata": schema.metadata}
    context = MigrationContext.configure(connection, opts={"script": scripts, **options})
    with Operations.context(context):
        context.run_migrations()
