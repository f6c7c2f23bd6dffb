"""1,000 hosts with 10,000 running jobs and 100,000 queued, beside a tenth of that with and without a history."""

import asyncio
import itertools
import random
import time
from dataclasses import dataclass
from statistics import fmean, median

import psutil

from bench import history
from bench.calls import CALLS, time_calls, user_process
from bench.cluster import Cluster, cluster_on, eventually
from bench.figures import Figure, Figures, at_most, number, percentile
from bench.rig import Rig, cpu_seconds, peak_mib
from moorage import Client
from moorage_server.layout import SERVICES
from tests.support.installation import Installation

HOSTS = 1000
QUEUED = 100_000
HISTORY = 100_000
FRACTION = 10
# Each second this many jobs end, and as many are submitted. The 10,000 then last about an hour each.
PACE = 3
ROUNDS = 200
RESTING = 20
SERVER = ("server", *SERVICES)


@dataclass(frozen=True)
class Usage:
    seconds: dict[str, float]
    """Of CPU, by process."""
    at: float

    def cores_since(self, earlier: "Usage") -> dict[str, float]:
        return {name: (own - earlier.seconds[name]) / (self.at - earlier.at) for name, own in self.seconds.items()}


@dataclass(frozen=True)
class Reading:
    calls: dict[str, list[float]]
    refills: list[float]
    resting_cores: list[float]
    """Before the calls, and after them."""
    costs: dict[str, float]
    """The milliseconds of CPU that one more job costs each process, with a get and a page of ps."""

    @property
    def job_ms(self) -> float:
        return sum(self.costs.values())


def scale(rig: Rig) -> Figures:
    with rig.installation(local=False, split=True) as moorage:
        yield from asyncio.run(_at_each_size(rig, moorage))


async def _at_each_size(rig: Rig, moorage: Installation) -> list[Figure]:
    pids = list(map(moorage.pid, SERVER))
    async with cluster_on(moorage) as cluster:
        await cluster.grow(HOSTS // FRACTION, QUEUED // FRACTION)
        tenth = await read(rig, cluster)
        await asyncio.to_thread(history.lengthen, moorage, HISTORY)
        aged = await read(rig, cluster)
        await cluster.grow(HOSTS, QUEUED)
        full = await read(rig, cluster)
        assert pids == list(map(moorage.pid, SERVER)), "a service has died, and its peak with it"
        peak = _peak_mib(moorage)
        back = await restart(cluster)
        peak = max(peak, _peak_mib(moorage))
    sizes = {"a tenth": tenth, "a tenth with history": aged, "full size with history": full}
    return [
        *(Figure(f"At {size}", describe(reading)) for size, reading in sizes.items()),
        *(at_most(f"Full size: {name}, p99", percentile(full.calls[name], 99), 250, "ms") for name in CALLS),
        at_most("Full size: a freed block refilled, worst", max(full.refills), 1000, "ms"),
        at_most("Full size: the server's peak", peak, 2048, "MiB"),
        at_most("Full size: all hosts back after a restart", back, 60, "s"),
        at_most("A job's cost at full size, against a tenth", full.job_ms / tenth.job_ms, 1.5, "times"),
        at_most("The same, where the tenth has the history too", full.job_ms / aged.job_ms, 1.5, "times"),
    ]


def describe(reading: Reading) -> str:
    times = {**reading.calls, "refill": reading.refills}
    parts = (f"{name} {number(median(own))}/{number(percentile(own, 99))}" for name, own in times.items())
    rests = " and ".join(f"{cores:.2f}" for cores in reading.resting_cores)
    shares = ", ".join(f"{name} {number(own)}" for name, own in reading.costs.items() if abs(own) >= 1)
    cost = f"{rests} cores at rest, {number(reading.job_ms)} ms of CPU for each job ({shares})"
    return f"median/p99 ms: {', '.join(parts)}; {cost}"


async def read(rig: Rig, cluster: Cluster) -> Reading:
    moorage, loop = cluster.moorage, asyncio.get_running_loop()
    processes = {name: psutil.Process(moorage.pid(name)) for name in (*SERVER, "envoy")}

    def used() -> Usage:
        own = {name: cpu_seconds({process}) for name, process in processes.items()}
        return Usage(own | {"database": rig.database_seconds()}, time.monotonic())

    async def refill(turn: int) -> float:
        await asyncio.sleep((turn + random.random()) / PACE)
        return await cluster.time_refill(turn)

    with user_process() as user:
        await loop.run_in_executor(user, _use, moorage.address, [moorage.token], 0)
        await cluster.await_ledger()
        await asyncio.to_thread(history.settle, moorage)
        first = used()
        await asyncio.sleep(RESTING)
        second, tokens = used(), [each.profile.token for each in cluster.users]
        using = loop.run_in_executor(user, _use, moorage.address, tokens, ROUNDS)
        calls, *refills = await asyncio.gather(using, *map(refill, range(ROUNDS)))
        third = used()
        await asyncio.sleep(RESTING)
        fourth = used()
    cluster.unfinished += ROUNDS
    rests, busy = (second.cores_since(first), fourth.cores_since(third)), third.cores_since(second)
    round_ms = (third.at - second.at) / ROUNDS * 1000
    costs = {name: (cores - fmean(rest[name] for rest in rests)) * round_ms for name, cores in busy.items()}
    return Reading(calls, refills, [sum(rest.values()) for rest in rests], costs)


async def restart(cluster: Cluster) -> float:
    """From the kill until each host has had a heartbeat answered and is watching its assignments again."""
    began = time.monotonic()
    for name in SERVER:
        await asyncio.to_thread(cluster.moorage.kill, name)
    killed = time.monotonic()
    await asyncio.to_thread(cluster.moorage.up)
    await eventually(lambda: all(min(host.heard_at, host.watching_since) > killed for host in cluster.hosts))
    await cluster.end_jobs(cluster.hosts[0], 1)  # and the scheduler has its queue back
    return time.monotonic() - began


def _peak_mib(moorage: Installation) -> float:
    return sum(peak_mib(moorage.pid(name)) for name in SERVER)


def _use(address: str, tokens: list[str], rounds: int) -> dict[str, list[float]]:
    clients, began = [Client(address, token) for token in tokens], time.monotonic()
    calls: dict[str, list[float]] = {name: [] for name in CALLS}
    for turn, client in zip(range(rounds), itertools.cycle(clients)):
        time.sleep(max(0, began + turn / PACE - time.monotonic()))
        for name, milliseconds in time_calls(client).items():
            calls[name].append(milliseconds)
    return calls
