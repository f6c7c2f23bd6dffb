"""Calls that arrive late, and leaders that come back from a pause."""

import asyncio
from datetime import timedelta
from unittest.mock import AsyncMock, Mock

import pytest

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.instances.v1.internal_pb2 import SetExpenseRequest
from moorage.api.volumes.v1.internal_pb2 import ChangeUsesRequest
from moorage.api.volumes.v1.states_pb2 import Attachment
from moorage.api.volumes.v1.volumes_pb2 import Use, VolumeSpec
from moorage_chassis import leader
from moorage_chassis.telemetry import Telemetry
from moorage_chassis.tracing import Tracing
from moorage_chassis.world import World
from moorage_clouds.access import Clouds
from moorage_clouds.errors import Unsure
from moorage_instances import tables as instances
from moorage_instances.renting import allowances
from moorage_volumes import keeper, life, uses
from moorage_volumes import tables as volumes


async def test_a_leader_that_was_deposed_leads_again_when_its_successor_is_gone(open_database, clock, monkeypatch):
    monkeypatch.setattr(leader, "RENEW_EVERY", 0.01)
    db, terms, waits = open_database("instances", instances.SCHEMA), asyncio.Queue(), asyncio.Queue()
    claim, loop = leader.claim, asyncio.get_running_loop()

    def watched_claim(tx, replica):
        if (epoch := claim(tx, replica)) is None:
            loop.call_soon_threadsafe(waits.put_nowait, replica)
        return epoch

    def take_over(tx):
        clock.now = tx.now = tx.now + 2 * leader.LEASE
        return claim(tx, "new")

    monkeypatch.setattr(leader, "claim", watched_claim)
    leading = asyncio.create_task(leader.lead(db, "old", [terms.put]))
    async with asyncio.timeout(20):
        await terms.get()
        successor = await db.write(take_over)
        await waits.get(), await waits.get()
        clock.now += 2 * leader.LEASE
        assert (await terms.get()).epoch > successor
    leading.cancel()
    await asyncio.wait([leading])


async def test_a_late_word_from_a_jobs_wait_leaves_its_disk_where_it_is(open_database):
    def make(tx):
        volume = life.apply(tx, "main", VolumeSpec(name="data", backend="aws", region="us-east-1", size=10))
        volume.size = 10
        life.activate(tx, volume)
        return volume.id

    db = open_database("volumes", volumes.SCHEMA)
    volume_id = await db.write(make)
    waiting, placed = (Use(volume_id=volume_id, attempt_id="a", instance_id=host) for host in ("", "host"))
    for use in (waiting, placed, waiting):
        await db.write(lambda tx, use=use: uses.change(tx, ChangeUsesRequest(begun=[use])))
    volume = await db.read(lambda session: session.get_one(volumes.Volume, volume_id))
    assert (volume.attachment, volume.instance_id) == (Attachment.attaching, "host")


async def test_a_late_request_cannot_count_a_deleted_volume_against_a_quota(open_database):
    async def count(volume_id, price):
        request = SetExpenseRequest(id=volume_id, project="main", user="admin", price=price)
        return await db.write(lambda tx: allowances.set_expense(tx, request))

    db = open_database("instances", instances.SCHEMA)
    await db.write(lambda tx: allowances.replace(tx, [Allowance(project="main", price=1)]))
    for price in (1, 0, 1):
        await count("deleted", price)
    assert await count("new", 1) == ""
    assert await count("one too many", 1)


async def test_a_leader_that_has_slept_past_its_lease_asks_nothing_of_a_cloud(open_database, clock, monkeypatch):
    async def open_cloud(clouds, project, backend):
        return "cloud"

    monkeypatch.setattr(leader, "RENEW_EVERY", 3600)
    monkeypatch.setattr(Clouds, "_open", open_cloud)
    chassis = Mock(world=World(now=lambda: clock.now), telemetry=Telemetry(Tracing("volumes", "")))
    clouds, terms, calls = Clouds(chassis, None), asyncio.Queue(), []
    leading = asyncio.create_task(leader.lead(open_database("volumes", volumes.SCHEMA), "only", [terms.put]))
    term = await terms.get()
    await clouds.call_as_leader(term, "main", "aws", calls.append)
    clock.now += leader.LEASE
    with pytest.raises(Unsure):
        await clouds.call_as_leader(term, "main", "aws", calls.append)
    assert calls == ["cloud"]
    leading.cancel()
    await asyncio.wait([leading])


async def test_a_clouds_lag_counts_from_the_request_and_not_from_the_wait_for_credentials(
    open_database, clock, monkeypatch
):
    async def open_slowly(clouds, project, backend):
        clock.now += timedelta(minutes=5)
        return Mock(disks=Mock(create=Mock(side_effect=Unsure("no answer"))))

    monkeypatch.setattr(Clouds, "_open", open_slowly)
    monkeypatch.setattr(Clouds, "hold", AsyncMock())
    monkeypatch.setattr(life, "price_of", lambda volume, size: 0)
    db = open_database("volumes", volumes.SCHEMA)
    chassis = Mock(db=db, world=World(now=lambda: clock.now), telemetry=Telemetry(Tracing("volumes", "")))
    term = leader.Term(db, await db.write(lambda tx: leader.claim(tx, "only")), clock.now + timedelta(days=1))
    spec = VolumeSpec(name="data", backend="aws", region="us-east-1", availability_zone="us-east-1a", size=10)
    volume_id = await db.write(lambda tx: life.apply(tx, "main", spec).id)
    await keeper.Keeper(chassis, Clouds(chassis, Mock(poll_interval=timedelta())), term)._tend(volume_id)
    assert (await db.read(lambda session: session.get_one(volumes.Volume, volume_id))).asked_at == clock.now
