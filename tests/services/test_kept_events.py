"""Events expire, and so do request ids and tombstones. Costs and timelines stay."""

import asyncio
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from moorage.api.common.v1.events_pb2 import WatchJournalRequest
from moorage.api.jobs.v1.runs_pb2 import StopRunRequest
from moorage.api.ledger.v1.costs_pb2 import GetCostReportRequest
from moorage_chassis import chores
from moorage_chassis.db import journal, receipts
from moorage_chassis.db.tables import Bookmark, Event, Receipt, ServiceState
from moorage_instances import retention as tombstones
from moorage_instances import tables as instances_tables
from moorage_ledger import collecting, history, retention, spend
from moorage_ledger.tables import SCHEMA, History
from tests.services.test_ledger import entry
from tests.services.test_run_life import VAULT
from tests.support.keeping import DAY, KeptJobs, chassis_of, count, postgres_in_soak, work_off

KEEP = 3 * DAY


class Ledger:
    def __init__(self, db, jobs):
        self.db, self.jobs, self.cursor = db, jobs, ""
        self.chassis = chassis_of("ledger", db, jobs.clock, jobs.shelf, jobs.channel)

    async def read_journal(self):
        async with aclosing(self.jobs.journal.watch_journal(WatchJournalRequest(cursor=self.cursor), None)) as watch:
            batch = await anext(watch)
        self.cursor = batch.position.cursor
        await self.db.write(partial(collecting.take_in, entries=batch.items))
        await self.db.write(
            lambda tx: tx.session.merge(Bookmark(watch=collecting.watch_of("jobs"), cursor=self.cursor))
        )

    async def expire(self, keep=KEEP):
        await work_off(partial(retention.trim_some, self.chassis, "jobs", keep))
        await self.db.write(lambda tx: history.drop_before(tx, tx.now - KEEP))

    async def runs_told_of(self):
        return set(await self.db.read(lambda session: session.scalars(select(History.within_name)).all()))

    async def cost_of_runs(self):
        report = partial(spend.report, request=GetCostReportRequest(project="main"), now=self.jobs.clock.now)
        return [line.cost for line in (await self.db.read(report)).lines if line.kind == 1]


@pytest.fixture
def jobs(open_database, clock, tmp_path):
    return KeptJobs(open_database, clock, tmp_path)


async def timeline(jobs, name):
    run = await jobs.get(name)
    return [event.status for event in await jobs.db.read(lambda session: journal.moves_of(session, run.id, 100))]


async def test_old_events_go_once_the_ledger_has_them_and_costs_and_timelines_stay(open_database, jobs, monkeypatch):
    monkeypatch.setattr(journal, "TRIMS_AT_ONCE", 4)
    ledger, host = (
        Ledger(open_database("ledger", SCHEMA), jobs),
        entry("main", "instance", "h", "lab", jobs.clock.now, price=2),
    )
    host.event.target.id = "h"
    await ledger.db.write(partial(collecting.take_in, entries=[host]))
    await jobs.submit("train")
    await jobs.place("train")
    await ledger.read_journal()
    jobs.clock.now += timedelta(hours=5)
    await jobs.report_end("train")

    jobs.clock.now += 4 * DAY  # for which the ledger was away
    await ledger.expire()
    await jobs.submit("new")
    await ledger.read_journal()
    assert await ledger.cost_of_runs() == [10]

    await ledger.expire(keep=None)
    whole = await count(jobs.db, Event)
    assert await ledger.runs_told_of() == {"run/new"}
    await jobs.db.write(lambda tx: tx.session.execute(update(ServiceState).values(generation="restored")))
    await ledger.expire()
    assert await count(jobs.db, Event) == whole
    await ledger.read_journal()  # from its start again
    await ledger.expire()
    assert (await ledger.cost_of_runs(), await ledger.runs_told_of()) == ([10], {"run/new"})
    assert await timeline(jobs, "train") == ["submitted", "provisioning", "done"]
    assert await count(jobs.db, Event) == 3 + 2

    ledger.cursor = ""
    await ledger.read_journal()
    assert await ledger.runs_told_of() == {"run/new"}
    for days in (10, 31):
        await jobs.pass_days(days)
        await ledger.expire()
    assert (await count(jobs.db, Event), await timeline(jobs, "new")) == (1, ["submitted"])
    assert await ledger.cost_of_runs() == [10]


@postgres_in_soak
async def test_a_request_id_holds_for_thirty_days(open_database, jobs, monkeypatch):
    monkeypatch.setattr(receipts, "DROPS_AT_ONCE", 2)
    ledger, acts = Ledger(open_database("ledger", SCHEMA), jobs), []

    async def ask(request_id):
        request = StopRunRequest(request_id=request_id)
        await jobs.db.write(lambda tx: receipts.once(tx, VAULT, "ada", request, lambda: acts.append(request_id) or "x"))

    for days, request_ids in ((0, "abc"), (29, "abcd"), (2, "d")):
        jobs.clock.now += days * DAY
        await ledger.expire(keep=None)
        for request_id in request_ids:
            await ask(request_id)
    assert (acts, await count(jobs.db, Receipt)) == (list("abcd"), 1)


@postgres_in_soak
async def test_a_tombstone_lasts_for_thirty_days(open_database, clock):
    db, table = open_database("instances", instances_tables.SCHEMA), instances_tables.Tombstone
    await db.write(
        lambda tx: tx.session.add_all(table(attempt_id=str(age), time=tx.now - age * DAY) for age in (29, 31))
    )
    await db.write(tombstones.drop_tombstones)
    assert await db.read(lambda session: session.scalars(select(table.attempt_id)).all()) == ["29"]


async def test_a_chore_works_off_its_batches_and_one_that_fails_waits_for_its_next_turn(clock):
    start, outcomes, times = clock.now, [True, False, OSError(), False], []

    async def chore():
        times.append((clock.now - start) // timedelta(minutes=1))
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async def reconcile(name, run_pass, alarm):
        while outcomes:
            (due,) = await asyncio.gather(run_pass(), return_exceptions=True)
            clock.now = clock.now if isinstance(due, Exception) else due

    await chores.repeat(SimpleNamespace(world=SimpleNamespace(now=lambda: clock.now), reconcile=reconcile), "x", chore)
    assert times == [1, 1, 61, 121]
