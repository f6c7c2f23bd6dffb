"""Rows as JSON that either database can read, in whatever tables a schema has at its revision."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, Column, Connection, DateTime, LargeBinary, MetaData, String, Table, func, select, text
from sqlalchemy.exc import DBAPIError, StatementError

from moorage_chassis.db.dialects import Dialect
from moorage_chassis.db.migrate import CHASSIS_SCHEMA, Schema

BATCH_SIZE = 1 << 20
ROWS_AT_ONCE = 100


@contextmanager
def snapshot(dialects: Mapping[str, Dialect]) -> Iterator[dict[str, Connection]]:
    """Every service's database at one instant, so that it shows nothing that a crash could not have left."""
    with ExitStack() as reading:
        connections = {name: reading.enter_context(dialect.reader.connect()) for name, dialect in dialects.items()}
        first, *others = connections.values()
        if is_postgres(first):
            name = first.scalar(select(func.pg_export_snapshot()))
            for connection in others:
                connection.exec_driver_sql(f"SET TRANSACTION SNAPSHOT '{name}'")
        else:
            with ExitStack() as writers:  # all writes wait for the moment that this takes
                for dialect in dialects.values():
                    writers.enter_context(dialect.writer.begin())
                for connection in connections.values():
                    connection.scalar(text("SELECT count(*) FROM sqlite_master"))
        for connection in connections.values():
            lift_time_limits(connection)
        yield connections


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def lift_time_limits(connection: Connection) -> None:
    """For this transaction, which may have to wait for a slow pipe."""
    for name in ("idle_in_transaction_session_timeout", "statement_timeout") if is_postgres(connection) else ():
        connection.execute(select(func.set_config(name, "0", True)))


def tables_of(connection: Connection, schema: Schema) -> dict[str, Table]:
    """As the database has them, each after those that it refers to."""
    (metadata := MetaData()).reflect(connection)
    for column in (column for table in metadata.tables.values() for column in table.columns):
        if isinstance(column.type, JSON):
            column.type = JSON(none_as_null=True)
    bookkeeping = schema.version_table, CHASSIS_SCHEMA.version_table
    return {table.name: table for table in metadata.sorted_tables if table.name not in bookkeeping}


def batches(connection: Connection, table: Table) -> Iterator[bytes]:
    """Each is a line with the columns' names, and then a line for each row."""
    heading, lines, size = _line(table.columns.keys()), [], 0
    with connection.execute(select(table), execution_options={"yield_per": ROWS_AT_ONCE}) as rows:
        for row in rows:
            lines.append(_line(list(row)))
            if (size := size + len(lines[-1])) >= BATCH_SIZE:
                yield b"".join([heading, *lines])
                lines, size = [], 0
    if lines:
        yield b"".join([heading, *lines])


def insert(connection: Connection, table: Table, batch: bytes) -> None:
    """Raises ValueError, TypeError or KeyError if the batch is not one of this table."""
    names, *rows = map(json.loads, batch.splitlines())
    readers = {name: _reader(table.columns[name], is_postgres(connection)) for name in names}
    values = [
        {name: None if cell is None else readers[name](cell) for name, cell in zip(names, row, strict=True)}
        for row in rows
    ]
    try:
        connection.execute(table.insert(), values)
    except (StatementError, OverflowError) as error:
        if isinstance(error, DBAPIError):
            raise
        raise ValueError(table.name) from error


def reset_sequences(connection: Connection, table: Table) -> None:
    """SQLite needs nothing: it counts on from the largest id."""
    if is_postgres(connection) and (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.max(column))))


def _line(cells: list[Any]) -> bytes:
    return json.dumps(cells, default=_as_text, separators=(",", ":")).encode() + b"\n"


def _as_text(cell: bytes | datetime) -> str:
    if isinstance(cell, datetime):
        return (cell.astimezone(UTC) if cell.tzinfo else cell.replace(tzinfo=UTC)).isoformat()
    return base64.b64encode(cell).decode()


def _reader(column: Column[Any], for_postgres: bool) -> Callable[[Any], Any]:
    if isinstance(column.type, LargeBinary):
        return base64.b64decode
    if isinstance(column.type, DateTime):
        return datetime.fromisoformat
    if isinstance(column.type, String) and for_postgres:  # whose text cannot have a NUL
        return lambda cell: str(cell).replace("\0", "\ufffd")
    return lambda cell: cell
