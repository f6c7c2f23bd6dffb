"""Watches a running replica, and says when its health changes."""

from __future__ import annotations

import asyncio
import ipaddress
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial

import psutil

from moorage.api.jobs.v1.agent_pb2 import Health, Probing
from moorage_agent.host import Host
from moorage_agent.serving import sockets
from moorage_agent.serving.probes import Prober, fill_probes, judged
from moorage_agent.serving.sockets import Listener
from moorage_agent.supervision.container_job import DOCKER_ERRORS
from moorage_agent.supervision.records import Order

FIRST_POLL = 0.02
SLOWEST_POLL = 0.5
RECHECK_EVERY = 2.0
STRANGERS_FOR = 10.0
PORTS_NAMED = 5


def waiting_for_port(port: int, opened: Collection[int]) -> str:
    others = ", ".join(map(str, sorted(opened)[:PORTS_NAMED]))
    return f"Waiting for it to listen on port {port}, or on `$PORT`" + f". It has opened {others}" * bool(others)


class Lookout:
    def __init__(self, attempt_id: str, host: Host, probing: Probing, report: Callable[[], object]) -> None:
        self._id = attempt_id
        self._host = host
        self._probing = probing
        self._report = report
        self._strangers: dict[str, float] = {}
        self._own: set[str] = set()
        self.health = probing.known
        self.has_listened = bool(probing.known.port)

    async def run(self, order: Order, supervisor: int) -> None:
        ports = [port for port in (order.offered_port, self._probing.port) if port]
        await fill_probes(self._probing.probes, partial(self._variable, order))
        while True:
            listener = await self._await_listener(ports, order, supervisor)
            self.has_listened = True
            await self._watch(listener, order.node_address)

    async def _variable(self, order: Order, name: str) -> str:
        while order.container:
            with suppress(*DOCKER_ERRORS):
                found = await asyncio.to_thread(lambda: self._host.engine.client.inspect_container(order.container))
                return str(dict(line.partition("=")[::2] for line in found["Config"]["Env"]).get(name, ""))
            await asyncio.sleep(RECHECK_EVERY)
        return order.env.get(name, "")

    def _publish(self, health: Health) -> None:
        if health != self.health:
            self.health = health
            self._report()

    async def _await_listener(self, ports: list[int], order: Order, supervisor: int) -> Listener:
        pause = FIRST_POLL
        while True:
            own = await asyncio.to_thread(self._own_listeners, order, supervisor)
            chosen = next((each for port in ports for each in own if each.port == port), None)
            if chosen and self._host.ports.claim(chosen.port, self._id):
                return chosen
            waiting = waiting_for_port(self._probing.port, {each.port for each in own})
            self._publish(Health(message=f"It shares port {chosen.port} with another replica" if chosen else waiting))
            await asyncio.sleep(pause := min(pause * 1.1, SLOWEST_POLL))

    def _own_listeners(self, order: Order, supervisor: int) -> list[Listener]:
        """Its processes are looked into only when the host has a listener that is not accounted for."""
        now, every = time.monotonic(), sockets.listeners()
        if any(each.inode not in self._own and self._strangers.get(each.inode, 0) <= now for each in every):
            if order.container:
                self._own = sockets.inodes_in(order.container, self._host.engine)
            else:
                with suppress(psutil.Error, PermissionError):
                    self._own = sockets.inodes_under(supervisor)
            self._strangers = dict.fromkeys((each.inode for each in every), now + STRANGERS_FOR)
        return [each for each in every if each.inode in self._own]

    async def _watch(self, listener: Listener, host_address: str) -> None:
        """Returns when the port has closed."""
        bound = ipaddress.ip_address(listener.address)
        near = ("127.0.0.1" if bound.version == 4 else "::1") if bound.is_unspecified else listener.address
        outer = host_address if bound.is_unspecified else listener.address * (not bound.is_loopback)
        was_ready = self.health.ready and self.health.port == listener.port
        probers = [Prober(probe, number, passes=was_ready) for number, probe in enumerate(self._probing.probes, 1)]
        async with self._beacon(outer) as beacon_port:
            place = Health(port=listener.port, address=near, outer_address=outer * bool(beacon_port))
            place.beacon_port = beacon_port

            def judge() -> None:
                self._publish(judged(place, probers))

            judge()
            probing = asyncio.gather(*(prober.run(near, listener.port, judge) for prober in probers))
            try:
                while listener in sockets.listeners(listener.port):  # noqa: ASYNC110 - nothing announces its end
                    await asyncio.sleep(RECHECK_EVERY)
            finally:
                probing.cancel()
                await asyncio.gather(probing, return_exceptions=True)

    @asynccontextmanager
    async def _beacon(self, address: str) -> AsyncIterator[int]:
        """In an Envoy's own network, a private address may belong to a stranger. This tells the two apart."""

        def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(self._id.encode())
            asyncio.get_running_loop().call_later(1, writer.close)

        server = None
        for port in (self.health.beacon_port, 0) if address else ():
            with suppress(OSError):
                server = server or await asyncio.start_server(answer, address, port)
        try:
            yield server.sockets[0].getsockname()[1] if server else 0
        finally:
            if server:
                server.close()
