"""Which runs and uploads go as the days pass, and which stay."""

from datetime import UTC, datetime
from functools import partial

import pytest
from sqlalchemy import select

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason
from moorage.errors import NotFound, Unavailable
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller, Kind
from moorage_jobs import census, progress, retention, store, submission, tables, uploads
from moorage_jobs.batch import sweeps
from moorage_jobs.deploying import versions
from moorage_jobs.deploying.keeper import Keeper, Means
from moorage_jobs.tables import Run, Service
from moorage_jobs.volume_choice import Shelf
from tests.services.test_run_life import FAILED, VAULT
from tests.support.keeping import DAY, KeptJobs, count, postgres_in_soak


@pytest.fixture
def jobs(open_database, clock, tmp_path, monkeypatch):
    for module, name in ((retention, "RUNS_AT_ONCE"), (retention, "ROWS_AT_ONCE"), (uploads, "AT_ONCE")):
        monkeypatch.setattr(module, name, 2)
    return KeptJobs(open_database, clock, tmp_path)


async def kept(jobs):
    return await jobs.db.read(
        lambda session: sorted(run.full_name for run in session.scalars(select(Run).where(~Run.deleted)))
    )


async def counters(jobs):
    families = await jobs.db.read(partial(census.count, now=jobs.clock.now))
    return {sample.name: sample.value for each in families if each.type == "counter" for sample in each.samples}


def files(digest):
    return [{"path": "data", "upload": digest}]


def keeper_of(tx, run):
    return Keeper(tx, tx.session.get_one(Service, run.id), Means(VAULT, 1, [], Shelf([])))


async def serve(jobs, **keys):
    spec, ada = RunSpec(name="web", commands=["true"], service={"port": 80}, **keys), Caller(Kind.USER, "ada", "ada")

    def apply(tx):
        if run := store.run_named(tx.session, "main", "web"):
            versions.apply(tx, VAULT, ada, tx.session.get_one(Service, run.id), Vetted(spec, spec))
        else:
            run = versions.found(tx, VAULT, ada, "main", Vetted(spec, spec)).run
        keeper_of(tx, run).reconcile()

    await jobs.db.write(apply)


def rerun(tx, run):
    sweeps.rerun(tx, VAULT, run, *sweeps.resubmission(tx.session, VAULT, run, is_admin=True), 1)


async def test_old_runs_go_unless_a_live_one_needs_them_and_in_the_end_leave_only_their_count(jobs):
    await jobs.complete("old")
    await jobs.complete("data")
    await jobs.submit("slow")
    await jobs.submit("train", depends_on=[{"run": "data"}, {"run": "slow"}])
    await jobs.submit("grid", sweep={"array": 2})
    await jobs.place("grid.0")
    await jobs.report_end("grid.0")
    await serve(jobs)
    await serve(jobs, env={"VERSION": "2"})
    await jobs.pass_days(9)
    assert "old" in await kept(jobs)
    await jobs.pass_days(2)
    assert await kept(jobs) == ["data", "grid", "grid.0", "grid.1", "slow", "train", "web", "web", "web"]
    assert len(await jobs.db.read(partial(store.deleted_run_ids, after=None))) == 1

    await jobs.to_run("data", submission.delete)  # a user may, and `train` must still learn how it ended
    await jobs.to_gang("grid.1", progress.give_up, "No capacity")
    await jobs.pass_days(9)
    await jobs.to_run("grid", rerun)
    await jobs.pass_days(40)
    assert (await jobs.get("grid.0")).name
    await jobs.to_run("web", lambda tx, run: keeper_of(tx, run).stop(abort=True))
    for name in ("slow", "train", "grid.1"):
        await jobs.place(name)
        await jobs.report_end(name)
    before = await counters(jobs)
    await jobs.pass_days(11)
    assert await kept(jobs) == []
    await jobs.pass_days(31)
    left = {name for name, table in tables.Base.metadata.tables.items() if await count(jobs.db, table)}
    assert left <= {"tallies", "usage"}
    assert await counters(jobs) == before
    assert before["dstack_run_count_total"] == 7


@postgres_in_soak
async def test_a_first_try_that_a_live_run_depends_on_keeps_its_rerun(jobs):
    await jobs.submit("grid", sweep={"array": 1})
    await jobs.finish("grid.0", FAILED)
    await jobs.submit("slow")
    await jobs.submit("report", depends_on=[{"run": "grid", "on": "CONDITION_EITHER"}, {"run": "slow"}])
    await jobs.to_run("grid", rerun)
    await jobs.finish("grid.0")
    await jobs.pass_days(11)
    assert await kept(jobs) == ["grid", "grid", "grid.0", "grid.0", "report", "slow"]


@postgres_in_soak
async def test_a_hosts_wrong_clock_does_not_age_a_run_and_a_lost_host_can_still_be_told(jobs):
    await jobs.submit("backdated")
    await jobs.place("backdated")
    await jobs.report_end("backdated", at=datetime(2001, 1, 1, tzinfo=UTC))
    await jobs.submit("cut-off")
    await jobs.finish("cut-off", AttemptReason.instance_unreachable)
    await jobs.pass_days(1)
    assert await kept(jobs) == ["backdated", "cut-off"]
    for _ in range(2):
        await jobs.pass_days(100)
    withdrawn = await jobs.db.read(partial(store.assigned_attempts, instance_id="h", after=0))
    assert ([attempt.run.name for attempt in withdrawn], await kept(jobs)) == (["cut-off"], [])


@postgres_in_soak
async def test_an_upload_stays_while_a_kept_run_has_it_and_for_a_week_more(jobs):
    used, _ = await jobs.upload(b"used"), await jobs.upload(b"never used")
    await jobs.upload(b"used", project="other")
    await jobs.submit("grid", sweep={"array": 1}, files=files(used))
    await jobs.pass_days(100)
    assert jobs.stored == [b"used"]
    await jobs.to_run("grid", sweeps.stop, abort=True)
    await jobs.to_run("grid", submission.delete)
    for days in (0, 6):
        await jobs.pass_days(days)
    assert jobs.stored == [b"used"]
    await jobs.pass_days(2)
    assert (jobs.stored, await count(jobs.db, tables.Litter)) == ([], 0)
    with pytest.raises(NotFound):
        await jobs.ask_for(used)


@postgres_in_soak
async def test_a_service_keeps_the_files_of_the_versions_that_it_can_return_to(jobs, monkeypatch):
    monkeypatch.setattr(versions, "KEPT_VERSIONS", 1)
    monkeypatch.setattr(Keeper, "reconcile", lambda keeper: None)
    for content in (b"1", b"2", b"3"):
        await serve(jobs, files=files(await jobs.upload(content)))
    await jobs.pass_days(8)
    assert jobs.stored == [b"2", b"3"]


@postgres_in_soak
async def test_an_upload_that_a_client_was_just_told_of_lasts_until_its_apply(jobs):
    digest = await jobs.upload(b"code")
    jobs.clock.now += 8 * DAY
    await jobs.ask_for(digest)
    await jobs.pass_days(1)
    await jobs.submit("train", files=files(digest))
    assert jobs.stored == [b"code"]


@postgres_in_soak
async def test_a_deletion_that_comes_late_spares_the_same_files_sent_again(jobs):
    digest = await jobs.upload(b"code")
    await jobs.db.write(partial(uploads.expire, before=jobs.clock.now + DAY))  # and then its leader is paused
    await jobs.upload(b"code")
    await jobs.pass_days(0)
    key = await jobs.db.read(lambda session: uploads.find(session, "main", digest).key)
    assert (await jobs.chassis.blobs.get(key), jobs.stored) == (b"code", [b"code"])


@postgres_in_soak
async def test_blobs_that_were_never_recorded_or_were_replaced_are_removed(jobs):
    with pytest.raises(Unavailable, match="more than a day"):
        await jobs.upload(b"slow", meanwhile=partial(jobs.pass_days, 1.01))
    for _ in range(2):
        await jobs.upload(b"twice")
    assert jobs.stored == [b"slow", b"twice", b"twice"]
    await jobs.pass_days(1)
    assert jobs.stored == [b"twice"]
