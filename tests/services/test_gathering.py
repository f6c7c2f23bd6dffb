import asyncio
from datetime import timedelta

import pytest

from moorage_chassis.db.gathering import Gatherer
from moorage_metrics.tables import SCHEMA
from tests.support.waiting import PATIENCE


@pytest.fixture
async def gatherer(open_database):
    def write(tx, items):
        return [(1 / item, tx.revision) for item in items]

    gatherer = Gatherer(open_database("metrics", SCHEMA), write, timedelta(days=1))
    running = asyncio.create_task(gatherer.run())
    yield gatherer
    running.cancel()


async def test_writes_that_come_together_share_a_commit_and_each_gets_its_own_answer(gatherer):
    answers, revisions = zip(*await asyncio.gather(*map(gatherer.add, [1, 2, 4])), strict=True)
    assert answers == (1, 0.5, 0.25)
    assert len(set(revisions)) == 1


async def test_a_write_that_fails_takes_no_other_with_it(gatherer):
    first, bad, last = await asyncio.gather(*map(gatherer.add, [1, 0, 4]), return_exceptions=True)
    assert (first[0], type(bad), last[0]) == (1, ZeroDivisionError, 0.25)


async def test_a_long_interval_holds_no_write_back(gatherer):
    await gatherer.add(1)
    assert (await asyncio.wait_for(gatherer.add(2), PATIENCE))[0] == 0.5
