"""What a history slows. Two equal installations take turns, so that the machine's drift falls on both."""

import asyncio
import itertools
import time
from collections import defaultdict
from statistics import median

from bench import history
from bench.calls import PAGE, time_calls, user_process
from bench.cluster import Cluster, cluster_on
from bench.figures import Figure, Figures, at_most, timed_ms
from bench.rig import Rig
from bench.scale import FRACTION, HISTORY, HOSTS, QUEUED
from moorage import Client
from tests.support.installation import Installation

ROUNDS = 200
# Or the work that one twin's turn leaves behind would slow the other's.
PAUSE = 0.05
TURNS = list(itertools.product(range(ROUNDS), (0, 1)))

Times = dict[str, list[float]]


def slowing(rig: Rig) -> Figures:
    with rig.installation(local=False, split=True) as young, rig.installation(local=False, split=True) as aged:
        yield from asyncio.run(_before_and_after(young, aged))


async def _before_and_after(young: Installation, aged: Installation) -> list[Figure]:
    async with cluster_on(young) as first, cluster_on(aged) as second:
        for cluster in (first, second):
            await cluster.grow(HOSTS // FRACTION, QUEUED // FRACTION)
        before = await _ratios(first, second)
        await asyncio.to_thread(history.lengthen, aged, HISTORY)
        after = await _ratios(first, second)
    return [
        Figure("One twin against the other, with no history", _describe(before)),
        Figure("The same, once it has the history", _describe(after)),
        # The twins differ by up to 7% with no history.
        at_most("What history slows most", max(after.values()), 1.1, "times"),
    ]


def _describe(ratios: dict[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())


async def _ratios(*twins: Cluster) -> dict[str, float]:
    """For each call, the median of the second twin's time over the first's."""
    for cluster in twins:
        await cluster.await_ledger()
        await asyncio.to_thread(history.settle, cluster.moorage)
    logins = [(cluster.moorage.address, cluster.users[0].profile.token) for cluster in twins]
    with user_process() as user:
        times = await asyncio.get_running_loop().run_in_executor(user, _call_in_turns, logins)
    for turn, twin in TURNS:
        await asyncio.sleep(PAUSE)
        times[twin]["refill"].append(await twins[twin].time_refill(turn))
    first, second = times
    return {name: median(b / a for a, b in zip(first[name], second[name], strict=True)) for name in first}


def _call_in_turns(logins: list[tuple[str, str]]) -> list[Times]:
    clients = [Client(address, token) for address, token in logins]
    times: list[Times] = [defaultdict(list) for _ in clients]
    for _, twin in TURNS:
        time.sleep(PAUSE)
        for name, milliseconds in _time_all_calls(clients[twin]).items():
            times[twin][name].append(milliseconds)
    return times


def _time_all_calls(client: Client) -> dict[str, float]:
    return time_calls(client) | {"a page of ps --all": timed_ms(lambda: next(client.runs(page_size=PAGE)))}
