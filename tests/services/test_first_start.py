from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import migrate
from moorage_chassis.world import World
from moorage_logs.tables import SCHEMA
from tests.support.waiting import until

WAITERS = text("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")


@pytest.mark.postgres
def test_a_replica_that_waited_for_another_to_make_the_schema_finds_it_made(postgres):
    url, world = postgres.new_database(), World()
    first, second = (open_dialect(url, "logs", world) for _ in range(2))
    with ThreadPoolExecutor() as apart:
        with first.writer.begin() as connection:
            first.begin_migration(connection)
            later = apart.submit(migrate, second, SCHEMA, world)
            until(lambda: connection.scalar(WAITERS), "the second's wait")
        later.result()

    with first.writer.begin() as connection:
        assert connection.scalar(text("SELECT count(*) FROM service_state")) == 1
    for dialect in (first, second):
        dialect.writer.dispose()
