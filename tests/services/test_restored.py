"""What restored services make of a world that has moved on."""

import uuid
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest
from moorage.api.instances.v1.fleets_pb2 import Allocation, Hardware
from moorage.api.instances.v1.fleets_pb2 import Instance as Host
from moorage.api.instances.v1.internal_pb2 import ApplyPlanRequest, Claim, Gang
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.jobs.v1.agent_pb2 import AnswerRollCallRequest, Goal, Trace
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.errors import FailedPrecondition, PermissionDenied
from moorage.wire.times import timestamp
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.leader import Term
from moorage_chassis.world import World
from moorage_instances import allocations, heartbeats, membership, removal, restoring
from moorage_instances import tables as instances
from moorage_instances.liveness import LivenessJudge
from moorage_jobs import steering
from moorage_jobs.restoring import answers, strangers
from moorage_jobs.restoring.roll_call import RollCall
from moorage_jobs.tables import SCHEMA, Stranger
from moorage_volumes import life
from moorage_volumes import restoring as volumes_restoring
from moorage_volumes import tables as volumes
from moorage_volumes.keeper import Keeper
from tests.services.test_run_life import FAILED, Jobs
from tests.support.keeping import Direct

LATER = str(uuid.UUID(int=1))


@pytest.fixture
async def jobs(open_database, clock):
    jobs = Jobs(open_database("jobs", SCHEMA), clock)
    await jobs.db.write(lambda tx: tx.session.execute(update(ServiceState).values(backup_time=clock.now)))
    return jobs


async def answer(jobs, *traces, project="main"):
    host = Host(id="h", name="h", project=project) if project else None
    request = AnswerRollCallRequest(traces=traces, hostname="box", folder="/agent")
    await jobs.db.write(lambda tx: answers.record(tx, "h", host, request))
    await jobs.mirror.catch_up()


async def goals(jobs):
    return [each.goal for each in await jobs.db.read(partial(strangers.assignments, instance_id="h", after=None))]


async def test_a_queued_run_that_a_host_has_finished_is_held_until_an_admin_releases_it(jobs, clock):
    for name in ("ran", "waits"):
        await jobs.submit(name)
    earlier = (await jobs.get("ran")).jobs[0].attempt.id

    await answer(jobs, Trace(attempt_id=earlier, cleared=True, finish_time=timestamp(clock.now)))

    assert [(await jobs.get(name)).status for name in ("ran", "waits")] == [RunStatus.pending, RunStatus.submitted]
    with pytest.raises(PermissionDenied):
        await jobs.to_run("ran", steering.release, is_admin=False)
    await jobs.to_run("ran", steering.release, is_admin=True)
    assert jobs.mirror.queue.get((await jobs.get("ran")).jobs[0].attempt.id)
    assert not jobs.mirror.queue.get(earlier)


@pytest.mark.parametrize(("project", "is_held"), [("main", True), ("another", False)])
async def test_a_retry_that_has_begun_since_is_not_made_again_if_its_own_project_says_so(jobs, project, is_held):
    await jobs.submit("flaky", retry={"on_events": ["RETRY_EVENT_ERROR"]})
    await jobs.place("flaky")

    await answer(jobs, Trace(attempt_id=LATER, run_id=(await jobs.get("flaky")).id), project=project)
    await jobs.end("flaky", FAILED)

    assert ((await jobs.get("flaky")).held, bool(jobs.mirror.resting)) == (is_held, not is_held)


async def test_a_sweep_that_has_gone_on_is_held_with_all_its_members(jobs, clock):
    await jobs.submit("grid", sweep={"array": 3})
    trace = Trace(attempt_id=LATER, run_id=(await jobs.get("grid")).id, cleared=True)
    trace.finish_time.FromDatetime(clock.now + timedelta(minutes=1))

    await answer(jobs, trace)

    assert [(await jobs.get(name)).status for name in ("grid", "grid.0", "grid.2")] == [RunStatus.pending] * 3


async def test_an_unknown_job_is_left_alone_until_it_is_let_go_and_keeps_its_host_until_it_has_ended(jobs):
    end = partial(strangers.record_end, instance_id="h", attempt_id=LATER)
    with pytest.raises(FailedPrecondition):
        await jobs.db.write(end)
    await answer(jobs, Trace(attempt_id=LATER), Trace(attempt_id="no\0id"))
    assert await goals(jobs) == [Goal.GOAL_LEAVE]

    await jobs.db.write(lambda tx: strangers.let_go(tx, tx.session.get_one(Stranger, LATER)))

    assert (await goals(jobs), await jobs.db.read(strangers.count_by_host)) == ([Goal.GOAL_STOP], {"h": 1})
    await jobs.db.write(end)
    assert (await goals(jobs), await jobs.db.read(strangers.count_by_host)) == ([Goal.GOAL_WITHDRAWN], {})


async def test_a_host_that_has_joined_since_is_reported(jobs):
    await answer(jobs, project="")
    (found,) = await jobs.db.read(lambda session: list(map(strangers.message_of, session.scalars(strangers.WAITING))))
    assert (found.kind, found.host, found.path, await goals(jobs)) == ("host", "box", "/agent", [])


async def test_a_host_takes_no_job_and_is_not_ended_until_its_caution_is_lifted(open_database):
    def story(tx):
        host = membership.ensure_local(tx, "main", 4, off=False)
        heartbeats.record(tx, host, HeartbeatRequest(hardware=Hardware(cpus=4)))
        restoring.after_restore(tx)
        claim = Claim(instance_id=host.id, allocation=Allocation(attempt_id="a", blocks=[0]))
        allocations.apply_plan(tx, ApplyPlanRequest(gangs=[Gang(claims=[claim])]))
        removal.start(tx, host, force=True)
        assert (host.holdings, removal.may_retire(host)) == ([], False)
        for caution in ("", "from a leader that is late"):
            restoring.set_caution(tx, host, caution)
        return removal.may_retire(host)

    assert await open_database("instances", instances.SCHEMA).write(story)


async def test_a_volume_is_not_cleaned_up_for_a_time_in_which_it_may_have_been_used(open_database, clock):
    def story(tx):
        spec = VolumeSpec(name="data", backend="aws", region="r", size=1, auto_cleanup_duration=timedelta(hours=1))
        volume = life.apply(tx, "main", spec)
        volume.cleanup_at = tx.now - timedelta(days=1)
        volumes_restoring.after_restore(tx)
        return volume.cleanup_at

    assert await open_database("volumes", volumes.SCHEMA).write(story) == clock.now + timedelta(hours=1)


async def test_the_strangers_of_a_host_that_is_gone_keep_nothing(jobs):
    await answer(jobs, Trace(attempt_id=LATER))
    await jobs.db.write(lambda tx: strangers.let_go(tx, tx.session.get_one(Stranger, LATER)))
    for status, occupied in ((InstanceStatus.idle, {"h": 1}), (InstanceStatus.terminated, {})):
        await RollCall(chassis_knowing(Host(id="h", status=status), jobs.db), None).end_orphans(Term(jobs.db, 0))
        assert await jobs.db.read(strangers.count_by_host) == occupied


async def test_a_host_that_never_reports_is_waited_for_until_the_silence_limit(open_database, clock):
    def restore(tx):
        host = membership.ensure_local(tx, "main", 4, off=False)
        host.seen_at = None
        restoring.after_restore(tx)
        return host.id

    db, minute = open_database("instances", instances.SCHEMA), timedelta(minutes=1)
    host_id, cautions = await db.write(restore), []
    policy = SimpleNamespace(heartbeat_interval=minute, unreachable_after=minute, silence_limit=2 * minute)
    judge = LivenessJudge(SimpleNamespace(db=db, world=World(now=lambda: clock.now)), policy, Term(db, 0))
    for _ in range(2):
        clock.now += minute
        await judge.run_pass()
        cautions.append(await db.read(lambda session: session.get_one(instances.Instance, host_id).caution))
    assert cautions == [restoring.UNHEARD, ""]


async def test_a_folder_is_not_cleaned_up_while_its_host_may_have_a_stranger(open_database, clock):
    def make(tx):
        volume = life.apply(tx, "main", VolumeSpec(name="a", backend="local", auto_cleanup_duration=timedelta(hours=1)))
        volume.instance_id, volume.cleanup_at = "h", tx.now
        return volume.id

    db = open_database("volumes", volumes.SCHEMA)
    volume_id = await db.write(make)
    for caution, status in ((restoring.UNHEARD, VolumeStatus.active), ("", VolumeStatus.terminating)):
        chassis = chassis_knowing(Host(id="h", caution=caution), db)
        chassis.world = World(now=lambda: clock.now)
        clouds = SimpleNamespace(policy=SimpleNamespace(poll_interval=timedelta()))
        await Keeper(chassis, clouds, Term(db, 0))._tend(volume_id)
        assert await db.read(lambda session: session.get_one(volumes.Volume, volume_id).status) == status


def chassis_knowing(host, db):
    async def find_instance(request, caller):
        return host

    return SimpleNamespace(db=db, peer=lambda name: Direct(SimpleNamespace(find_instance=find_instance)))
