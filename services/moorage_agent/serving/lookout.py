"""Watches a running replica, and says when its health changes."""

from __future__ import annotations

import asyncio
import ipaddress
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import psutil

from moorage.api.jobs.v1.agent_pb2 import Health, Probing
from moorage.wire.messages import copy_of
from moorage_agent.host import Host
from moorage_agent.serving import sockets
from moorage_agent.serving.probes import Prober
from moorage_agent.serving.sockets import Listener
from moorage_agent.supervision.records import Order

FIRST_POLL = 0.02
SLOWEST_POLL = 0.5
RECHECK_EVERY = 2.0
STRANGERS_FOR = 10.0


class Lookout:
    def __init__(self, attempt_id: str, host: Host, probing: Probing, report: Callable[[], object]) -> None:
        self._id = attempt_id
        self._host = host
        self._probing = probing
        self._report = report
        self._strangers: dict[str, float] = {}
        self.health = probing.known
        self.has_listened = bool(probing.known.port)

    async def run(self, order: Order, supervisor: int) -> None:
        ports = [port for port in (order.offered_port, self._probing.port) if port]
        self._host.ports.claim(order.offered_port, self._id)
        while True:
            listener = await self._await_listener(ports, order, supervisor)
            self.has_listened = True
            await self._watch(listener, order.node_address)

    def _publish(self, health: Health) -> None:
        if health != self.health:
            self.health = health
            self._report()

    async def _await_listener(self, ports: list[int], order: Order, supervisor: int) -> Listener:
        pause = FIRST_POLL
        while True:
            own = await asyncio.to_thread(self._find_own, ports, order, supervisor)
            if own and self._host.ports.claim(own.port, self._id):
                return own
            waiting = f"Waiting for it to listen on port {self._probing.port}, or on `$PORT`"
            self._publish(Health(message=f"It shares port {own.port} with another replica" if own else waiting))
            await asyncio.sleep(pause := min(pause * 1.1, SLOWEST_POLL))

    def _find_own(self, ports: list[int], order: Order, supervisor: int) -> Listener | None:
        now = time.monotonic()
        unknown = [each for each in sockets.listeners(ports) if self._strangers.get(each.inode, 0) <= now]
        inodes: set[str] = set()
        if unknown and order.container:
            inodes = sockets.inodes_in(order.container, self._host.engine)
        elif unknown:
            with suppress(psutil.Error, PermissionError):
                inodes = sockets.inodes_under(supervisor)
        self._strangers.update((each.inode, now + STRANGERS_FOR) for each in unknown if each.inode not in inodes)
        own = (each for each in unknown if each.inode in inodes)
        return min(own, key=lambda each: ports.index(each.port), default=None)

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
                health, failing = copy_of(place), [prober.message for prober in probers if not prober.passes]
                health.ready, health.message = not failing, next(iter(failing), "")
                self._publish(health)

            judge()
            probing = asyncio.gather(*(prober.run(near, listener.port, judge) for prober in probers))
            try:
                while listener in sockets.listeners([listener.port]):  # noqa: ASYNC110 - nothing announces its end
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
