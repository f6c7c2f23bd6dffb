"""What becomes of runs over hours and days, on the real schema and a made-up clock."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from cryptography.fernet import Fernet

from moorage.api.jobs.v1.queue_pb2 import ChangeRunRequest, ListQueueRequest
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason, RunStatus
from moorage.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied
from moorage_chassis.rpc.access import Caller, Kind
from moorage_chassis.vault import Vault
from moorage_chassis.world import World
from moorage_jobs import lineup, progress, steering, store, submission, topics
from moorage_jobs.batch import sweeps
from moorage_jobs.batch.conductor import Conductor
from moorage_jobs.estate import Estate
from moorage_jobs.mirror import Mirror
from moorage_jobs.net import AssignmentNet
from moorage_jobs.tables import SCHEMA
from moorage_jobs.views import Outlook

HOUR = timedelta(hours=1)
VAULT = Vault(Fernet.generate_key().decode())
DONE, FAILED = AttemptReason.done_by_runner, AttemptReason.container_exited_with_error


class Jobs:
    """Plays the scheduler's and the agent's parts."""

    def __init__(self, db, clock):
        self.db, self.mirror = db, Mirror(db)
        self.conductor = Conductor(SimpleNamespace(db=db, vault=VAULT), SimpleNamespace(log_quota=1))
        nothing = SimpleNamespace(items={})
        around = SimpleNamespace(orders=nothing, volumes=nothing, renting_projects=set())
        self.outlook = Outlook(SimpleNamespace(is_synced=True, estate=Estate()), around, World(now=lambda: clock.now))

    async def submit(self, name, user="ada", **keys):
        caller, spec = Caller(Kind.USER, user, user), RunSpec(name=name, commands=["true"], **keys)
        await self.db.write(lambda tx: self.conductor.submit(tx, caller, "main", spec), actor=user)

    async def to_run(self, name, act, actor="ada", **options):
        await self.db.write(lambda tx: act(tx, store.find_run(tx.session, "main", name), **options), actor=actor)
        await self.db.write(self.conductor.attend)
        await self.mirror.catch_up()

    async def to_gang(self, name, act, *arguments, **options):
        await self.to_run(name, lambda tx, run: act(tx, store.latest_gang(tx.session, run), *arguments, **options))

    async def place(self, name, price=0, gpus=0, passed=()):
        placement = Placement(instance_id="h", instance="h", price=price, share=1, gpu_ids=["gpu"] * gpus)
        await self.to_gang(name, progress.assign, [progress.Berth(placement, None, passed)])

    async def end(self, name, reason=DONE):
        await self.to_gang(name, lambda tx, gang: progress.finish(tx, gang[0], reason, "Exited"))

    async def finish(self, name, reason=DONE):
        await self.place(name)
        await self.end(name, reason)

    async def get(self, name):
        return await self.db.read(lambda session: self.outlook.viewer(session, "main").named(name))

    async def queue(self, **page):
        request = ListQueueRequest(project="main", **page)
        return await self.db.read(lambda session: lineup.page(session, self.outlook.viewer(session, "main"), request))


@pytest.fixture
def jobs(open_database, clock):
    return Jobs(open_database("jobs", SCHEMA), clock)


async def test_a_schedule_skips_the_times_that_it_overlaps_and_outlives_a_failure(jobs, clock):
    start = clock.now
    await jobs.submit("hourly", schedule={"cron": ["0 * * * *"]})
    await jobs.mirror.catch_up()
    assert list(jobs.mirror.resting.values()) == [start + HOUR]
    clock.now += 5 * HOUR  # the server was down
    await jobs.submit("earlier")
    await jobs.to_gang("hourly", progress.rejoin_queue)
    assert [entry.name for entry in (await jobs.queue()).entries] == ["earlier", "hourly"]
    await jobs.place("hourly")
    clock.now += 2.5 * HOUR
    await jobs.end("hourly", FAILED)
    run = await jobs.get("hourly")
    assert (run.status, run.jobs[0].attempt.number, run.last_outcome) == (RunStatus.pending, 2, RunStatus.failed)
    assert list(jobs.mirror.resting.values()) == [start + 8 * HOUR]
    await jobs.to_gang("hourly", progress.request_stop, abort=False)
    assert (await jobs.get("hourly")).status == RunStatus.terminated


async def test_a_victim_keeps_its_place_and_its_retries_and_what_it_has_cost(jobs, clock):
    await jobs.submit("soft", preemptible=True, max_cost=10, retry={"duration": HOUR})
    await jobs.submit("later")
    await jobs.finish("soft", FAILED)
    await jobs.to_gang("soft", progress.rejoin_queue)
    await jobs.place("soft", price=2)
    clock.now += 3 * HOUR
    await jobs.to_gang("soft", progress.interrupt, AttemptReason.preempted, "Preempted")
    await jobs.end("soft", AttemptReason.executor_error)
    assert [entry.name for entry in (await jobs.queue()).entries] == ["soft", "later"]
    await jobs.place("soft", price=2)
    assert [tenant.stop_at for tenant in jobs.mirror.tenants] == [clock.now + 2 * HOUR]
    await jobs.to_run("soft", steering.change, request=ChangeRunRequest(max_cost=7), is_admin=False)
    assert [tenant.stop_at for tenant in jobs.mirror.tenants] == [clock.now + HOUR / 2]
    await jobs.end("soft", FAILED)
    assert (await jobs.get("soft")).status == RunStatus.pending


async def test_a_victim_that_was_done_before_it_heard_is_not_run_again(jobs):
    await jobs.submit("soft", preemptible=True)
    await jobs.place("soft")
    await jobs.to_gang("soft", progress.interrupt, AttemptReason.preempted, "Preempted")
    await jobs.end("soft")
    assert (await jobs.get("soft")).status == RunStatus.done


async def test_the_queue_is_listed_by_priority_share_and_submission(jobs, clock):
    await jobs.submit("heavy")
    await jobs.place("heavy", gpus=2)
    clock.now += HOUR
    await jobs.end("heavy")
    await jobs.submit("held")
    await jobs.to_run("held", steering.hold, is_admin=False)
    await jobs.submit("adas", sweep={"array": 1000})
    await jobs.submit("bobs", "bob")
    await jobs.submit("urgent", priority=1)
    first = await jobs.queue(page_size=3)
    entries = [*first.entries, *(await jobs.queue(page_token=first.next_page_token)).entries]
    places = [(each.position, each.name, each.count) for each in entries]
    assert places == [(1, "urgent", 1), (2, "bobs", 1), (3, "adas", 1000), (0, "held", 1)]
    assert [(each.user, round(each.gpu_hours, 1)) for each in first.shares] == [("ada", 2)]
    await jobs.to_run("held", steering.release, is_admin=False)
    assert [each.name for each in (await jobs.queue()).entries] == ["urgent", "bobs", "held", "adas"]


async def test_only_an_admin_lifts_an_admins_hold_or_extends_a_run_that_passed_another(jobs):
    await jobs.submit("short", max_duration=HOUR)
    for actor in ("ada", "root", "ada"):
        await jobs.to_run("short", steering.hold, actor=actor, is_admin=actor == "root")
    with pytest.raises(PermissionDenied, match="held by root"):
        await jobs.to_run("short", steering.release, is_admin=False)
    await jobs.to_run("short", steering.release, is_admin=True)
    await jobs.place("short", passed=["bob"])
    assert [tenant.passed for tenant in jobs.mirror.tenants] == [["bob"]]
    with pytest.raises(PermissionDenied, match="passed a waiting run"):
        await jobs.to_run(
            "short", steering.change, request=ChangeRunRequest(max_duration={"off": True}), is_admin=False
        )


async def test_an_unmet_dependency_ends_all_that_follows_from_it(jobs):
    await jobs.submit("first")
    await jobs.submit("second", depends_on=[{"run": "first"}], sweep={"array": 3})
    await jobs.submit("third", depends_on=[{"run": "second", "on": "CONDITION_EITHER"}])
    await jobs.submit("rescue", depends_on=[{"run": "first", "on": "CONDITION_FAILURE"}])
    await jobs.finish("first", FAILED)
    await jobs.db.write(jobs.conductor.attend)
    second, third = await jobs.get("second"), await jobs.get("third")
    assert second.status_message == "It needs `first` to succeed, and that run has failed"
    assert (third.termination_reason, second.sweep.stopped) == (RunReason.dependency_unmet, 3)
    assert [each.name for each in (await jobs.queue()).entries] == ["rescue"]
    await jobs.submit("hourly", schedule={"cron": ["0 * * * *"]})
    with pytest.raises(InvalidArgument, match="is scheduled"):
        await jobs.submit("never", depends_on=[{"run": "hourly"}])


async def test_a_sweep_makes_members_as_max_parallel_and_a_hold_allow_and_reruns_the_rest(jobs):
    await jobs.submit("grid", sweep={"array": 4, "max_parallel": 2}, secret_env={"KEY": "secret"})
    with pytest.raises(NotFound, match="has not been made"):
        await jobs.get("grid.2")
    await jobs.place("grid.0")
    await jobs.to_run("grid", steering.hold, is_admin=False)
    await jobs.end("grid.0")
    assert ((await jobs.get("grid")).status, jobs.mirror.queue.lines()) == (RunStatus.pending, {})
    await jobs.to_run("grid", steering.release, is_admin=False)
    await jobs.finish("grid.2", FAILED)
    await jobs.to_run("grid", sweeps.stop, abort=False)
    assert (await jobs.get("grid")).status_message == "1 of 4 members done, 1 failed, 2 stopped"

    def rerun(tx, run):
        sweeps.rerun(tx, VAULT, run, *sweeps.resubmission(tx.session, VAULT, run, is_admin=True), 1)

    first = await jobs.get("grid")
    await jobs.to_run("grid", rerun, actor="root")
    assert (await jobs.get("grid.1")).user == "ada"
    await jobs.to_run("grid.1", lambda tx, run: VAULT.unseal(run.sealed_secrets).index(b"secret"))
    for index in (1, 2, 3):
        await jobs.finish(f"grid.{index}")
    assert [(await jobs.get(name)).status for name in ("grid", "grid.0")] == [RunStatus.done] * 2
    with pytest.raises(FailedPrecondition, match="rerun already"):
        await jobs.to_run(first.id, rerun)
    with pytest.raises(FailedPrecondition, match="with its sweep"):
        await jobs.to_run("grid.1", submission.delete)
    member = await jobs.get("grid.1")
    await jobs.to_run("grid", submission.delete)
    for each in (member, first):
        with pytest.raises(NotFound):
            await jobs.get(each.id)


async def test_a_sweep_that_nothing_can_fit_fails_without_making_every_member(jobs):
    await jobs.submit("vast", sweep={"array": 100_000, "max_parallel": 1})
    await jobs.to_gang("vast.0", progress.give_up, "No capacity")
    run = await jobs.get("vast")
    assert run.status == RunStatus.failed
    assert run.status_message == "0 of 100,000 members done, 1 failed, 99,999 stopped. No capacity"


async def test_a_sweep_goes_on_when_its_first_member_finds_no_capacity_after_another_has(jobs):
    await jobs.submit("grid", sweep={"array": 5, "max_parallel": 2})
    await jobs.place("grid.1")
    await jobs.to_gang("grid.0", progress.give_up, "No capacity")
    assert (await jobs.get("grid.2")).status == RunStatus.submitted


async def test_releasing_a_sweep_releases_its_held_members_but_for_an_admins(jobs):
    await jobs.submit("grid", sweep={"array": 2})
    await jobs.to_run("grid.0", steering.hold, is_admin=False)
    await jobs.to_run("grid.1", steering.hold, actor="root", is_admin=True)
    assert (await jobs.queue()).entries[0].message == "`grid.0`: Held by ada"
    await jobs.to_run("grid", steering.release, is_admin=False)
    assert [(await jobs.get(name)).held for name in ("grid.0", "grid.1")] == [False, True]
    with pytest.raises(PermissionDenied, match=r"`grid\.1` is held by root"):
        await jobs.to_run("grid", steering.release, is_admin=False)


async def test_a_large_sweep_is_stopped_in_steps(jobs, monkeypatch):
    monkeypatch.setattr(sweeps, "STOPS_AT_ONCE", 4)
    await jobs.submit("grid", sweep={"array": 10})
    await jobs.to_run("grid", sweeps.stop, abort=False)
    assert (await jobs.get("grid")).status == RunStatus.terminating
    await jobs.db.write(jobs.conductor.attend)
    assert (await jobs.get("grid")).status_message == "0 of 10 members done, 10 stopped"


async def test_a_host_whose_wake_up_was_lost_is_woken_by_the_net_and_no_other(jobs):
    net, woken = AssignmentNet(jobs.db), []
    await jobs.submit("train")
    await net.run_pass()
    await jobs.place("train")
    jobs.db.wakeups.fire = woken.extend

    await net.run_pass()
    await net.run_pass()

    assert woken == [topics.of_instance("h")]
