import importlib
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text

from moorage.errors import FailedPrecondition
from moorage_chassis.db.migrate import CHASSIS_SCHEMA

SERVICES = sorted(path.parent.name for path in Path(__file__).parents[2].glob("services/*/migrations"))


def schema_of(package):
    return importlib.import_module(f"{package}.tables").SCHEMA


@pytest.mark.parametrize("package", SERVICES)
def test_the_migrations_make_exactly_the_tables(open_database, package):
    schema = schema_of(package)
    open_database("any", schema)
    database = open_database("any", schema)  # a second start changes nothing
    bookkeeping = {schema.version_table, CHASSIS_SCHEMA.version_table}
    options = {"compare_type": True, "include_name": lambda name, kind, _: kind != "table" or name not in bookkeeping}
    with database.dialect.reader.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, [schema.metadata, CHASSIS_SCHEMA.metadata]) == []
        for name, table in schema.metadata.tables.items():  # Alembic does not compare these
            assert (
                inspect(connection).get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
            )


@pytest.mark.parametrize("schema", [CHASSIS_SCHEMA, *map(schema_of, SERVICES)], ids=["chassis", *SERVICES])
def test_the_last_file_is_named_after_the_last_revision(schema):
    assert schema.head == schema.scripts().get_current_head()


def test_services_do_not_see_each_others_tables(open_database):
    open_database("jobs", schema_of("moorage_jobs"))
    assert "runs" not in inspect(open_database("logs", schema_of("moorage_logs")).dialect.reader).get_table_names()


def test_a_database_from_a_newer_version_is_refused(open_database):
    schema = schema_of("moorage_logs")
    with open_database("logs", schema).dialect.writer.begin() as connection:
        connection.execute(text("UPDATE service_version SET version_num = '9999'"))
    with pytest.raises(FailedPrecondition, match="newer version"):
        open_database("logs", schema)
