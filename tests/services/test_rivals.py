"""Two replicas that want the same thing."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text

from moorage_chassis import leader
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import migrate
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.world import World
from moorage_logs.tables import SCHEMA
from tests.support.waiting import PATIENCE, until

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


async def test_a_deposed_leader_leads_again_once_the_lease_is_free(open_database, clock, monkeypatch):
    monkeypatch.setattr(leader, "RENEW_EVERY", 0.01)
    database, deposed = open_database("logs", SCHEMA), asyncio.Event()

    async def duty(term):
        try:
            await asyncio.Event().wait()
        finally:
            deposed.set()

    def usurp(tx):
        tx.session.scalars(select(ServiceState)).one().lease_until = None
        return leader.claim(tx, "other")

    async def await_its_term():
        while await database.read(lambda session: session.scalar(select(ServiceState.leader))) != "one":
            assert not leading.done()
            await asyncio.sleep(0.01)

    leading = asyncio.create_task(leader.lead(database, "one", [duty]))
    async with asyncio.timeout(PATIENCE):
        await await_its_term()
        await database.write(usurp)
        await deposed.wait()
        await asyncio.wait([leading], timeout=0.1)  # its waits for the lease run out
        clock.now += leader.LEASE
        await await_its_term()
    leading.cancel()
    await asyncio.wait([leading])
