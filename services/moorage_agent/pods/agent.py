"""Looks after the pods of one project in one cluster."""

from __future__ import annotations

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from moorage.api.instances.v1.berths_pb2 import Berth, Berths
from moorage.wire import clusters, pods
from moorage.wire.channels import dial
from moorage_agent.pods.berth import BerthAgent
from moorage_agent.pods.cluster import Cluster
from moorage_agent.pods.watch import PodWatch

log = logging.getLogger(__name__)

PAUSE_AFTER_CRASH = 5


class ClusterAgent:
    def __init__(self, first: Berths) -> None:
        self._cluster = Cluster(clusters.way_into(first.backend, first.region))
        self._watch = PodWatch(self._cluster, pods.selector_of(pods.owner_labels(first.installation, first.project)))
        self._channels = [dial(first.gateway, first.ca) for _ in ("control", "bulk", "tunnels")]
        self._folder = Path(first.folder)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._wanted: set[str] = set()
        self._told: dict[str, Berth] = {}
        self._berths: dict[str, BerthAgent] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def run(cls, orders: AsyncIterator[Berths]) -> None:
        if (first := await anext(orders, None)) is None:
            return
        agent = cls(first)
        agent._apply(first)
        for left in agent._folder.iterdir():
            if left.name not in agent._wanted:
                shutil.rmtree(left, ignore_errors=True)
        try:
            loops = [asyncio.create_task(work) for work in (agent._watch.run(), agent._obey(orders))]
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in (*loops, *agent._tasks.values()):
                task.cancel()
            await agent._cluster.close()

    async def _obey(self, orders: AsyncIterator[Berths]) -> None:
        async for order in orders:
            self._apply(order)

    def _apply(self, order: Berths) -> None:
        self._wanted = {berth.machine_id for berth in order.berths}
        for name in self._berths.keys() - self._wanted:
            self._berths[name].let_go.set()
        for berth in order.berths:
            # Its agent reads the token from the first message, at each call.
            self._told.setdefault(berth.machine_id, berth).agent_token = berth.agent_token
            if berth.machine_id not in self._tasks:
                self._tasks[berth.machine_id] = asyncio.create_task(self._keep(berth))

    async def _keep(self, berth: Berth) -> None:
        """A fault with one pod must not end the sessions and the requests of the others."""
        name, folder = berth.machine_id, self._folder / berth.machine_id
        while name in self._wanted:
            try:
                folder.mkdir(exist_ok=True)
                self._berths[name] = BerthAgent(berth, self._cluster, self._watch, self._channels, folder)
                await self._berths[name].run()
            except Exception:
                log.exception("looking after the pod %s has failed, and starts again", name)
                await asyncio.sleep(PAUSE_AFTER_CRASH)
        self._berths.pop(name, None)
        del self._tasks[name], self._told[name]
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
