"""Watches a replica in its pod, and says when its health changes."""

from __future__ import annotations

import asyncio
import ipaddress
from collections.abc import Callable
from contextlib import suppress

from moorage.api.jobs.v1.agent_pb2 import Health, Probing
from moorage_agent.pods.cluster import ClusterError
from moorage_agent.pods.entering import Entrance
from moorage_agent.serving import sockets
from moorage_agent.serving.lookout import waiting_for_port
from moorage_agent.serving.ports import port_in
from moorage_agent.serving.probes import Prober, fill_probes, judged

# Each look starts a process in the pod, through three hops.
FIRST_POLL = 0.1
SLOWEST_POLL = 2.0
RECHECK_EVERY = 5.0
LOOPBACK = "127.0.0.1"


async def open_ports(entrance: Entrance) -> set[int]:
    """Those that the cluster can forward to. A pod has a network of its own, so each is the job's."""
    table = await entrance.ask("grep -h ' 0A ' /proc/net/tcp /proc/net/tcp6")
    found = ((ipaddress.ip_address(each.address), each.port) for each in sockets.listeners_in(table.splitlines()))
    return {port for address, port in found if address.is_unspecified or address.is_loopback}


class PodLookout:
    def __init__(self, entrance: Entrance, probing: Probing, report: Callable[[], object]) -> None:
        self._entrance = entrance
        self._probing = probing
        self._report = report
        self._own = probing.known
        self._is_up = True

    @property
    def health(self) -> Health:
        return self._own if self._is_up else Health(message="Its node does not answer the cluster")

    def heed(self, *, is_up: bool) -> None:
        if is_up != self._is_up:
            self._is_up = is_up
            self._report()

    async def run(self) -> None:
        """While the cluster does not answer, the replica is taken to be as it was."""
        pause, wanted = FIRST_POLL, [self._probing.port]
        if offered := port_in(await self._variable("PORT")):
            wanted.insert(0, offered)
        await fill_probes(self._probing.probes, self._variable)
        while True:
            with suppress(ClusterError):
                ports = await open_ports(self._entrance)
                if port := next((each for each in wanted if each in ports), 0):
                    await self._watch(port)
                else:
                    self._publish(Health(message=waiting_for_port(self._probing.port, ports)))
            await asyncio.sleep(pause := min(pause * 1.2, SLOWEST_POLL))

    async def _variable(self, name: str) -> str:
        """The name has only a word's characters."""
        while True:
            with suppress(ClusterError):
                return await self._entrance.ask(f'printf %s "${name}"')
            await asyncio.sleep(SLOWEST_POLL)

    async def _watch(self, port: int) -> None:
        """Returns when the port has closed."""
        was_ready, connect = self._own.ready and self._own.port == port, self._entrance.connect
        probers = [
            Prober(probe, number, passes=was_ready, connect=connect)
            for number, probe in enumerate(self._probing.probes, 1)
        ]

        def judge() -> None:
            self._publish(judged(Health(port=port, address=LOOPBACK), probers))

        judge()
        probing = asyncio.gather(*(prober.run(LOOPBACK, port, judge) for prober in probers))
        try:
            while True:
                await asyncio.sleep(RECHECK_EVERY)
                with suppress(ClusterError):
                    if port not in await open_ports(self._entrance):
                        return
        finally:
            probing.cancel()
            await asyncio.gather(probing, return_exceptions=True)

    def _publish(self, health: Health) -> None:
        if health != self._own:
            self._own = health
            self._report()
