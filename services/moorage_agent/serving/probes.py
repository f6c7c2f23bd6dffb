"""One probe of one replica."""

from __future__ import annotations

import asyncio
import http.client
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from urllib.parse import quote

from async_timeout import timeout

from moorage.api.jobs.v1.agent_pb2 import Health
from moorage.api.jobs.v1.service_spec_pb2 import Probe
from moorage.units import format_duration
from moorage.wire.messages import copy_of
from moorage.wire.references import VARIABLES
from moorage.wire.replicas import rewrite_probes, span

UNREADY_AFTER = 3

Connect = Callable[[int], Awaitable[socket.socket]]
"""Reaches a port of a replica that is not on this machine."""


class Prober:
    def __init__(self, probe: Probe, number: int, *, passes: bool, connect: Connect | None = None) -> None:
        self._connect = connect
        self._probe = probe
        self._name = f"Its probe {number}"  # and not its URL, which may hold a secret
        self._streak = 0
        """Counts successes upwards, and failures downwards."""
        self.passes = passes
        self.message = f"{self._name} has not been answered yet"

    async def run(self, address: str, port: int, on_result: Callable[[], None]) -> None:
        while not (self.passes and self._probe.until_ready):
            self.record(await self._ask(address, port))
            on_result()
            await asyncio.sleep(span(self._probe, "interval").total_seconds())

    def record(self, failure: str) -> None:
        needed = self._probe.ready_after or 1
        self._streak = min(self._streak, 0) - 1 if failure else max(self._streak, 0) + 1
        if failure:
            self.passes &= -self._streak < (self._probe.unready_after or UNREADY_AFTER)
        else:
            self.passes |= self._streak >= needed
        self.message = f"{self._name} {failure or f'has had {self._streak} of {needed} successes in a row'}"

    async def _ask(self, address: str, port: int) -> str:
        """Returns what went wrong."""
        limit = span(self._probe, "timeout")
        connection = http.client.HTTPConnection(address, port, timeout=limit.total_seconds())
        if self._connect:
            connection.sock = await self._connect(port)
            connection.sock.settimeout(limit.total_seconds())
        try:
            async with timeout(limit.total_seconds()):
                status = await asyncio.to_thread(self._send, connection)
        except (asyncio.TimeoutError, TimeoutError):
            return f"got no answer in {format_duration(limit)}"
        except OSError as error:
            return f"failed: {error.strerror or 'the connection was closed'}"
        except http.client.HTTPException:
            return "got an answer that is not HTTP/1"
        except ValueError:
            return "has a header that cannot be sent"
        return "" if 200 <= status < 300 else f"was answered with {status}"

    def _send(self, connection: http.client.HTTPConnection) -> int:
        probe = self._probe
        headers = {header.name: header.value.encode() for header in probe.headers}
        url = quote(probe.url or "/", safe="/%?&=:@!$'()*+,;")
        with closing(connection):
            connection.request(probe.method or "GET", url, probe.body.encode() or None, headers)
            reply = connection.getresponse()
            if reply.length:  # or the application would log a broken pipe
                reply.read(min(reply.length, 1 << 20))
            return reply.status


async def fill_probes(probes: Sequence[Probe], read_variable: Callable[[str], Awaitable[str]]) -> None:
    """From the job itself, whose secrets may have been changed or deleted since it started."""
    names: set[str] = set()

    def note(text: str) -> str:
        names.update(VARIABLES.names_in(text))
        return text

    rewrite_probes(probes, note)
    values = {name: await read_variable(name) for name in names}
    rewrite_probes(probes, lambda text: VARIABLES.fill(text, values))


def judged(place: Health, probers: Sequence[Prober]) -> Health:
    health, failing = copy_of(place), [prober.message for prober in probers if not prober.passes]
    health.ready, health.message = not failing, next(iter(failing), "")
    return health
