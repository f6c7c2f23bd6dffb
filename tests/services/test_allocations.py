import pytest

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest
from moorage.api.instances.v1.fleets_pb2 import Allocation, Hardware
from moorage.api.instances.v1.internal_pb2 import ApplyPlanRequest, Claim, Gang
from moorage_instances import allocations, heartbeats, membership, views
from moorage_instances.tables import SCHEMA, Instance


@pytest.fixture
async def apply(open_database):
    """Applies a plan to a host of four blocks. A gang maps attempts to blocks, and so does the result."""
    db = open_database("instances", SCHEMA)
    host = await db.write(lambda tx: membership.ensure_local(tx, "main", 4, off=False).id)
    beat = HeartbeatRequest(hardware=Hardware(cpus=4))
    await db.write(lambda tx: heartbeats.record(tx, tx.session.get_one(Instance, host), beat))

    async def apply_plan(*gangs, release=()):
        plan = ApplyPlanRequest(release_attempt_ids=release)
        for gang in gangs:
            wanted = (Allocation(attempt_id=name, blocks=blocks) for name, blocks in gang.items())
            plan.gangs.append(Gang(claims=[Claim(instance_id=host, allocation=each) for each in wanted]))
        await db.write(lambda tx: allocations.apply_plan(tx, plan))
        instance = await db.read(lambda session: views.instance_message(session.get_one(Instance, host)))
        return {held.attempt_id: sorted(held.blocks) for held in instance.allocations}

    return apply_plan


async def test_a_block_has_one_owner(apply):
    assert await apply({"a": [0, 1]}, {"b": [1, 2]}, {"c": [4]}) == {"a": [0, 1]}
    assert await apply({"a": [2]}) == {"a": [0, 1]}


async def test_a_gang_is_granted_whole_or_not_at_all(apply):
    assert await apply({"a": [0]}, {"b": [1], "c": [0]}, {"d": [2], "e": [3]}) == {"a": [0], "d": [2], "e": [3]}


async def test_a_freed_block_can_be_given_out_in_the_same_plan(apply):
    await apply({"a": [0]})
    assert await apply({"b": [0]}, release=["a"]) == {"b": [0]}


async def test_a_late_allocation_cannot_undo_a_release(apply):
    await apply(release=["a"])
    assert await apply({"a": [0]}) == {}
