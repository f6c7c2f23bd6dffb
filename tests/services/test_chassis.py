import asyncio
from contextlib import aclosing
from functools import partial

import pytest
from sqlalchemy import select

from moorage.api.common.v1.events_pb2 import WatchJournalRequest
from moorage.api.instances.v1.fleets_pb2 import ListInstancesRequest
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.errors import InvalidArgument
from moorage_chassis import leader
from moorage_chassis.db import journal
from moorage_chassis.db.database import Deposed
from moorage_chassis.db.lifecycle import IllegalMove
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.watch import LOG_PAGE, read_changes, watch
from moorage_instances import membership, store, topics
from moorage_instances.tables import INSTANCES, SCHEMA, Instance


def add(project):
    return lambda tx: membership.ensure_local(tx, project, 1, off=False).id


async def test_a_watch_gives_a_snapshot_then_changes_and_resumes(open_database):
    db = open_database("instances", SCHEMA)
    await db.write(add("a"))
    async with aclosing(watch(db, topics.INSTANCES, "", store.changed_instances)) as batches:
        items, first = await anext(batches)
        assert ([item.project for item in items], first.snapshot) == (["a"], True)
        await db.write(add("b"))
        items, second = await anext(batches)
        assert ([item.project for item in items], second.snapshot) == (["b"], False)
    await db.write(add("c"))
    for cursor, projects in ((second.cursor, ["c"]), ("another-database:1", ["a", "b", "c"])):
        items, _ = await db.read(partial(read_changes, cursor=cursor, read=store.changed_instances))
        assert sorted(item.project for item in items) == projects


async def test_a_watcher_misses_nothing_while_two_replicas_write(open_database):
    replicas = [open_database("instances", SCHEMA) for _ in range(2)]
    writes = asyncio.gather(*(replicas[number % 2].write(add(f"p{number}")) for number in range(60)))
    seen, cursor, finished = [], "", False
    while not finished:
        finished = writes.done()
        items, position = await replicas[0].read(partial(read_changes, cursor=cursor, read=store.changed_instances))
        seen, cursor = seen + [item.id for item in items], position.cursor
    assert sorted(seen) == sorted(await writes)


@pytest.mark.postgres
@pytest.mark.parametrize("open_database", ["postgres"], indirect=True)
async def test_a_commit_wakes_other_replicas(open_database):
    writer, other = (open_database("instances", SCHEMA) for _ in range(2))
    with other.wakeups.subscribe(topics.INSTANCES) as alarm:
        listening = asyncio.create_task(other.dialect.listen(other.wakeups))
        await asyncio.wait_for(alarm.wait(), 25)  # it rings once it listens
        await writer.write(add("a"))
        await asyncio.wait_for(alarm.wait(), 25)  # before the safety net would end the wait
        assert not listening.done()
        listening.cancel()


async def test_a_leader_that_lost_its_lease_can_write_nothing(open_database, clock):
    db = open_database("instances", SCHEMA)
    old = leader.Term(db, await db.write(lambda tx: leader.claim(tx, "old")))
    assert await db.write(lambda tx: leader.claim(tx, "new")) is None
    clock.now += leader.LEASE
    new = leader.Term(db, await db.write(lambda tx: leader.claim(tx, "new")))
    with pytest.raises(Deposed):
        await old.write(add("stale"))
    await new.write(add("fresh"))
    assert await db.read(lambda session: session.scalars(select(Instance.project)).all()) == ["fresh"]


async def test_an_illegal_move_raises_and_a_legal_one_leaves_an_event(open_database):
    db = open_database("instances", SCHEMA)
    instance_id = await db.write(add("a"))

    def move(status):
        return db.write(
            lambda tx: INSTANCES.move(tx, tx.session.get(Instance, instance_id), status, "why"), actor="ada"
        )

    with pytest.raises(IllegalMove):
        await move(InstanceStatus.busy)
    await move(InstanceStatus.idle)
    events = await db.read(lambda session: journal.moves_of(session, instance_id, 10))
    assert [(event.status, event.actor) for event in events] == [("pending", ""), ("idle", "ada")]


async def test_pages_cover_every_row_once_and_a_made_up_token_is_refused(open_database):
    db = open_database("instances", SCHEMA)
    ids = [await db.write(add(f"p{number}")) for number in range(7)]

    def page(token):
        request = ListInstancesRequest(page_size=3, page_token=token)
        return db.read(lambda session: read_page(session, select(Instance), Instance.id, request))

    rows, token = await page("")
    while token:
        more, token = await page(token)
        rows += more
    assert [row.id for row in rows] == sorted(ids)
    with pytest.raises(InvalidArgument, match="page_token"):
        await page("é!")


async def test_a_long_journal_comes_in_pages_and_resumes_after_any_of_them(open_database):
    db, messages = open_database("instances", SCHEMA), [str(number) for number in range(LOG_PAGE * 2)]

    def write(tx, start):
        for message in messages[start : start + 400]:
            journal.note(tx, journal.Thing("main", "token", "id", "name"), message)

    for start in range(0, len(messages), 400):
        await db.write(partial(write, start=start))
    seen, cursor, pages = [], "", 0
    while len(seen) < len(messages):
        async with aclosing(
            journal.JournalApi(db, "any").watch_journal(WatchJournalRequest(cursor=cursor), None)
        ) as stream:
            page = await anext(stream)
        seen, cursor, pages = seen + [entry.event for entry in page.items], page.position.cursor, pages + 1
    assert ([event.message for event in sorted(seen, key=lambda event: event.id)], pages) == (messages, 2)
