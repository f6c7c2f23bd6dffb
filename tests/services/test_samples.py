import math
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from moorage.api.jobs.v1.internal_pb2 import AttemptRecord, PlacedJob
from moorage.api.metrics.v1.agent_pb2 import Frame, PushSamplesRequest, Relay, Sample
from moorage.api.metrics.v1.metrics_pb2 import GetJobMetricsRequest
from moorage.wire.times import as_datetime
from moorage_chassis.world import World
from moorage_metrics import series, store
from moorage_metrics.exporting.exporter import Exporter
from moorage_metrics.policy import Policy
from moorage_metrics.retention import Retention
from moorage_metrics.tables import SCHEMA, Recent, Summary

POLICY = Policy(timedelta(seconds=10), timedelta(hours=1), timedelta(hours=3))


class Story:
    """One job on one host, on a clock of the test's."""

    def __init__(self, db, clock):
        self.db, self.clock, self.began = db, clock, clock.now
        self.chassis = SimpleNamespace(db=db, world=World(now=lambda: clock.now), wiring=SimpleNamespace(peers={}))

    def frame(self, cpu_seconds=0, gpus=(), memory=1):
        """Ten seconds on."""
        self.clock.now += POLICY.sample_interval
        age = (self.clock.now - self.began).total_seconds()
        readings = [{"number": number, "util_percent": percent} for number, percent in enumerate(gpus)]
        sample = Sample(attempt_id="job", age=age, cpu_seconds=cpu_seconds, memory=memory, gpus=readings)
        return Frame(clock=age + 5000, samples=[sample])

    async def push(self, *frames, host="host", relay=None):
        clock = (self.clock.now - self.began).total_seconds() + 5000
        push = store.Push(host, self.clock.now, PushSamplesRequest(clock=clock, frames=frames, relay=relay))
        await self.db.write(partial(store.add, pushes=[push], policy=POLICY))

    async def read(self, closed=None, **keys):
        attempt = {"id": "job", "placement": {"instance_id": "host", "gpu_ids": ["a", "b"]}}
        record = AttemptRecord(attempt=attempt, place_time=self.began, close_time=closed, finished=bool(closed))
        request = GetJobMetricsRequest(**keys)
        return await self.db.read(lambda session: series.read(session, request, record, POLICY, self.clock.now))


@pytest.fixture
def story(open_database, clock):
    return Story(open_database("metrics", SCHEMA), clock)


async def test_late_frames_are_dated_by_their_age_and_stored_once_and_a_reset_makes_no_spike(story):
    frames = [story.frame(seconds) for seconds in (10, 30, 2, 7)]
    await story.push(*frames[:3])
    await story.push(*frames)
    await story.push(story.frame(999), host="stranger")

    points = (await story.read()).points

    assert [(as_datetime(point.time) - story.began).seconds for point in points] == [10, 20, 30, 40]
    percents = [point.cpu_usage_percent if point.HasField("cpu_usage_percent") else None for point in points]
    assert percents == [100, 200, None, 50]


async def test_a_host_that_sends_nonsense_or_is_put_back_in_time_spoils_nothing(story):
    await story.push(story.frame(gpus=[math.inf] * 1000), story.frame(gpus=[-math.inf, math.nan]))
    story.clock.now += timedelta(hours=2)
    await story.push(story.frame())
    story.began = story.clock.now
    await story.push(story.frame(memory=7))
    await Retention(story.chassis, POLICY, story.db).run_pass()
    assert [point.memory_usage_bytes for point in (await story.read()).points] == [7]
    (summary,) = await story.db.read(lambda session: session.scalars(select(Summary.frame)).all())
    assert [gpu.HasField("util_percent") for gpu in summary.samples[0].gpus] == [False] * 128


async def test_gpus_are_left_out_of_a_window_in_which_their_number_changes(story):
    await story.push(story.frame(gpus=[1, 2]), story.frame(gpus=[3]), story.frame(gpus=[4]))
    whole, end = await story.read(), await story.read(limit=2)
    assert ([len(point.gpus) for point in whole.points], "only 1 of its 2" in whole.gpus_left_out) == ([0, 0, 0], True)
    assert ([point.gpus[0].util_percent for point in end.points], end.gpus_left_out) == ([3, 4], "")


async def test_old_frames_are_summed_up_and_then_dropped_so_that_storage_stops_growing(story):
    story.clock.now -= timedelta(seconds=5)  # so that each push below falls into one summary
    retention, sizes = Retention(story.chassis, POLICY, story.db), []
    for _ in range(5):
        for _ in range(12):
            await story.push(*(story.frame(gpus=[100 * (tick % 2)], memory=tick) for tick in range(30)))
            await retention.run_pass()
        counts = (select(func.count()).select_from(table) for table in (Recent, Summary))
        sizes.append(await story.db.read(lambda session, counts=counts: list(map(session.scalar, counts))))

    assert sizes[3] == sizes[4]
    points = (await story.read()).points
    ages = [story.clock.now - as_datetime(point.time) for point in points]
    assert POLICY.keep_summaries - POLICY.summary_step <= ages[0] <= POLICY.keep_summaries
    assert sum(age < POLICY.keep_samples for age in ages) == 360
    assert (points[0].gpus[0].util_percent, points[0].memory_usage_bytes) == (50, 29)
    closed = as_datetime(points[1].time) - timedelta(minutes=1)
    assert [as_datetime(point.time) for point in (await story.read(closed)).points][-1] == closed


async def test_idle_time_is_counted_for_each_gpu_but_not_across_a_gap(story):
    await story.push(story.frame(gpus=[0, 4]), story.frame(gpus=[5, 0]))
    story.clock.now += timedelta(minutes=1)
    await story.push(story.frame(gpus=[0, 0]))
    (idle,) = await story.db.read(lambda session: store.idleness_in(session.execute(store.IDLE_FRAMES)))
    assert idle.gpu_seconds == 30


async def test_a_scrape_drops_stale_samples_soon_and_stale_dcgm_text_after_ten_minutes(story):
    job = PlacedJob(attempt_id="job", project="main", placement={"instance_id": "host"})
    exporter = Exporter(story.chassis, POLICY, SimpleNamespace(jobs={"job": job}))
    relay = Relay(labels=[{"attempt_id": "job"}], families=[{"name": "DCGM_X", "values": {0: 1}}])
    await story.push(story.frame(), relay=relay)

    async def has(project=""):
        text = b"".join([piece async for piece in exporter.scrape(project)])
        return b"dstack_job_memory_usage_bytes{" in text, b"DCGM_X{" in text

    assert (await has(), await has("main"), await has("other")) == ((True, True), (True, True), (False, False))
    story.clock.now += timedelta(minutes=9)
    assert await has() == (False, True)
    story.clock.now += timedelta(minutes=2)
    assert await has() == (False, False)
