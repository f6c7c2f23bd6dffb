"""Logs on several replicas, and what a reader is told once they have expired."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import pytest

from moorage.api.logs.v1.agent_pb2 import AppendLogRequest
from moorage.api.logs.v1.logs_pb2 import ReadLogsRequest
from moorage.errors import InvalidArgument, NotFound, Unavailable
from moorage_chassis.leader import Term
from moorage_chassis.rpc.access import Caller, Kind
from moorage_logs import store
from moorage_logs.api import AgentApi, LogApi
from moorage_logs.packing import Packer
from moorage_logs.retention import Retention
from moorage_logs.tables import SCHEMA, Segment
from tests.support.keeping import DAY, KeptJobs, chassis_of, count, postgres_in_soak, work_off


class Logs:
    """One replica. It keeps logs for three days."""

    def __init__(self, open_database, jobs):
        self.jobs, self.db = jobs, open_database("logs", SCHEMA)
        self.chassis = chassis_of("logs", self.db, jobs.clock, jobs.shelf, jobs.channel)
        self.retention = Retention(self.chassis, 3 * DAY, Term(self.db, 0))
        self.packer = Packer(self.chassis, Term(self.db, 0))

    async def start(self, name):
        await self.jobs.submit(name)
        await self.jobs.place(name)

    async def append(self, name, offset, data, **keys):
        chunk = {"offset": offset, "data": data, "marks": [{"offset": offset, "time": datetime.now(UTC)}]}
        request = AppendLogRequest(attempt_id=(await self.jobs.get(name)).jobs[0].attempt.id, chunk=chunk, **keys)
        return await AgentApi(self.chassis).append_log(request, Caller(Kind.AGENT, "h"))

    async def print_digits(self, name, amount):
        for offset in range(amount):
            await self.append(name, offset, b"%d" % offset)

    def stream(self, name, **keys):
        return LogApi(self.chassis).read_logs(ReadLogsRequest(project="main", run=name, **keys), None)

    async def read(self, name, **keys):
        return b"".join([reply.chunk.data async for reply in self.stream(name, **keys)])

    async def pass_days(self, days):
        self.jobs.clock.now += days * DAY
        await work_off(self.retention.expire_logs)

    @property
    def keys(self):
        return sorted(key for key, _ in self.jobs.shelf.keys("logs/"))


@pytest.fixture
def logs(open_database, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PACK_AFTER", 4)
    return Logs(open_database, KeptJobs(open_database, clock, tmp_path))


@postgres_in_soak
async def test_a_log_goes_three_days_after_its_jobs_end_and_a_reader_is_told(logs):
    for name in ("short", "long"):
        await logs.start(name)
        await logs.print_digits(name, 2)
    await logs.pass_days(2)
    await logs.jobs.report_end("short", log_size=2)
    await logs.pass_days(2)
    assert await logs.read("short") == b"01"
    under_way = logs.stream("short")
    assert [(await anext(under_way)).chunk.data for _ in range(2)] == [b"", b"0"]
    await logs.pass_days(2)
    attempts = [anext(under_way), logs.read("short"), logs.read("short", tail=1), logs.append("short", 2, b"late")]
    for attempt in attempts:
        with pytest.raises(NotFound, match="removed on 2030-01-07, after the server's `keep_logs`"):
            await attempt
    await logs.pass_days(100)
    assert (await logs.read("long"), len(logs.keys), await count(logs.db, Segment)) == (b"01", 2, 2)


@postgres_in_soak
async def test_a_reader_meets_an_outage_before_any_reply_so_that_it_backs_off_and_tells_its_user(logs, tmp_path):
    await logs.start("train")
    await logs.print_digits("train", 1)
    (tmp_path / "blobs").rename(tmp_path / "unmounted")
    (tmp_path / "blobs").touch()
    with pytest.raises(Unavailable, match="blob store"):
        await anext(logs.stream("train"))


@postgres_in_soak
async def test_an_expiry_that_an_outage_cut_short_is_finished(logs, monkeypatch):
    async def refuse(folder):
        raise Unavailable("S3 is away")

    await logs.start("train")
    await logs.print_digits("train", 1)
    await logs.jobs.report_end("train", log_size=1)
    with monkeypatch.context() as outage:
        outage.setattr(logs.chassis.blobs, "delete_under", refuse)
        with pytest.raises(Unavailable):
            await logs.pass_days(4)
    await logs.pass_days(0)
    assert (logs.keys, await count(logs.db, Segment)) == ([], 0)


@postgres_in_soak
async def test_a_log_that_expires_while_it_is_packed_leaves_nothing(logs, monkeypatch):
    async def expire_first(blobs, log, chunk, put=store.put_segment):
        await logs.pass_days(4)
        return await put(blobs, log, chunk)

    await logs.start("train")
    await logs.print_digits("train", 4)
    await logs.jobs.report_end("train", log_size=4)
    monkeypatch.setattr(store, "put_segment", expire_first)
    await logs.packer.run_pass()
    assert (logs.keys, await count(logs.db, Segment)) == ([], 0)


@postgres_in_soak
async def test_a_lost_segment_does_not_stop_the_packing_of_other_logs(logs):
    for name in ("damaged", "whole"):
        await logs.start(name)
        await logs.print_digits(name, 4)
        if name == "damaged":
            logs.jobs.shelf.delete(logs.keys[:1])
    await logs.packer.run_pass()
    assert (await logs.packer.run_pass(), len(logs.keys)) == (None, 3 + 1)
    assert (await logs.read("whole"), await logs.read("damaged", offset=1)) == (b"0123", b"123")


@postgres_in_soak
async def test_replicas_that_get_the_same_output_store_it_once_with_its_resume_point(open_database, logs):
    other, text = Logs(open_database, logs.jobs), b"abcdefghijkl"

    async def ship(replica, step):
        size = 0
        while size < len(text):
            end = min(size + step, len(text))
            size = (await replica.append("train", size, text[size:end], resume_point=b"%d" % end)).size
            answer = await replica.append("train", 0, b"")
            assert answer.resume_point == b"%d" % answer.size

    await logs.start("train")
    await asyncio.gather(ship(logs, 2), ship(other, 3))
    await other.packer.run_pass()
    assert await asyncio.gather(*map(partial(Logs.read, name="train"), (logs, other))) == [text, text]
    with pytest.raises(InvalidArgument, match="resume_point"):
        await logs.append("train", len(text), b"m", resume_point=b"x" * 257)
