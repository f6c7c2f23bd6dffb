"""An installation with simulated hosts and a queue, which can grow."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from bench.crowd import GPUS, Host
from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.wire.pipelines import MAX_RUNS
from tests.support.installation import Installation
from tests.support.teams import Team

USERS = 10
HOSTS_IN_FLEET = 100
JOINS_AT_ONCE = 10
PATIENCE = 600
JOB = RunSpec(commands=["train"], resources={"gpu": {"count": {"min": 1, "max": 1}}})


class Cluster:
    def __init__(self, moorage: Installation, team: Team, job: RunSpec) -> None:
        self.moorage = moorage
        self.users = [team.person("user") for _ in range(USERS)]
        self.job = job
        self.hosts: list[Host] = []
        self.unfinished = 0
        self._fleet = ""
        self._numbers = itertools.count()

    async def grow(self, hosts: int, queued: int) -> None:
        """Returns once every GPU has a job."""
        await self._join(JOINS_AT_ONCE)  # with no host that could ever fit them, the runs would fail
        await self.submit(hosts * GPUS + queued - self.unfinished)
        await self._join(hosts)
        await eventually(lambda: all(len(host.running) == GPUS for host in self.hosts))

    async def _join(self, hosts: int) -> None:
        fleets = self.moorage.client.fleets

        async def join() -> None:
            invitation = await asyncio.to_thread(fleets.invite, self._fleet)
            self.hosts.append(host := Host(self.moorage.address))
            await host.join(invitation.token, f"host-{next(self._numbers)}")

        while len(self.hosts) < hosts:
            if not len(self.hosts) % HOSTS_IN_FLEET:
                self._fleet = (await asyncio.to_thread(fleets.apply, FleetSpec())).name
            await asyncio.gather(*(join() for _ in range(JOINS_AT_ONCE)))

    async def submit(self, count: int) -> None:
        """In pipelines, since the time that this takes is not measured."""
        for user, start in zip(itertools.cycle(self.users), range(0, count, MAX_RUNS), strict=False):
            await asyncio.to_thread(user.queue.apply_pipeline, [self.job] * min(MAX_RUNS, count - start))
        self.unfinished += max(0, count)

    async def end_jobs(self, host: Host, count: int) -> None:
        self.unfinished -= count
        await host.end_jobs(count)

    async def time_refill(self, turn: int) -> float:
        """The milliseconds from a job's end until its host has the next. Each turn takes another host."""
        began = time.monotonic()
        await self.end_jobs(self.hosts[turn * 7 % len(self.hosts)], 1)
        return (time.monotonic() - began) * 1000

    async def await_ledger(self) -> None:
        """Until it has caught up with all that was done to get here."""
        client = self.moorage.client
        await self.submit(1)
        run = await asyncio.to_thread(lambda: next(client.runs(page_size=1)))
        await asyncio.to_thread(next, client.ledger.events(EventFilter(targets=[f"run/{run.id}"]), follow=True))


@asynccontextmanager
async def cluster_on(moorage: Installation, job: RunSpec = JOB) -> AsyncIterator[Cluster]:
    with Team(moorage, "main") as team:
        cluster = Cluster(moorage, team, job)
        try:
            yield cluster
        finally:
            for host in cluster.hosts:
                await host.leave()


async def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.1)
