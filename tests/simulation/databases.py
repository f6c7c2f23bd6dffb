"""Each service's tables in memory, shared by its replicas as a PostgreSQL schema would be."""

import sqlite3
from collections import namedtuple
from functools import cache

from sqlalchemy import StaticPool, create_engine


class Tables:
    """One thread runs whole transactions, so one connection does for all. It serves seed after seed, since SQLAlchemy
    keeps what it has compiled with the engine."""

    def __init__(self):
        self._connection = sqlite3.connect(":memory:", cached_statements=1000)
        self._connection.execute("PRAGMA foreign_keys=ON")
        self._saved = sqlite3.connect(":memory:")
        self.engine = create_engine("sqlite://", creator=lambda: self._connection, poolclass=StaticPool)

    def save(self):
        self._connection.backup(self._saved)

    def restore(self):
        self._saved.backup(self._connection)

    def rows(self, query, *parameters):
        """What is committed, read without the product's help."""
        cursor = self._connection.execute(query, parameters)
        return list(map(_row_type(cursor.description)._make, cursor))


class Dialect:
    """One replica's way to them."""

    def __init__(self, tables, announce=lambda topics: None):
        self.reader = self.writer = tables.engine
        self._announce = announce

    def begin_migration(self, connection):
        """Nothing else runs meanwhile."""

    def announce(self, connection, topics):
        self._announce(topics)


@cache
def _row_type(description):
    return namedtuple("Row", [column[0] for column in description], rename=True)
