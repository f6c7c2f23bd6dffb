"""The ports of a host's replicas, which all share its network."""

from __future__ import annotations

import asyncio
import random
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from moorage_agent.serving.sockets import listeners
from moorage_agent.supervision.job import StartFailure

# Below the range of outgoing connections, one of which might take a port while its model loads.
OFFERED = range(11_000, 20_000)
POLL = 0.25
TAIL = 16 << 10

_COMPLAINT = re.compile(rb"in use|EADDRINUSE|(not|failed to|unable to|n't) bind", re.IGNORECASE)


class Ports:
    def __init__(self) -> None:
        self._owners: dict[int, str] = {}

    def claim(self, port: int, attempt_id: str) -> bool:
        return self._owners.setdefault(port, attempt_id) == attempt_id

    def release(self, attempt_id: str) -> None:
        self._owners = {port: owner for port, owner in self._owners.items() if owner != attempt_id}

    def offer(self, attempt_id: str) -> int:
        """A free one, for `$PORT`."""
        for port in random.sample(OFFERED, 100):
            with suppress(OSError), socket.socket() as trial:
                trial.bind(("", port))
                if self.claim(port, attempt_id):
                    return port
        raise StartFailure(f"The host has no free port from {OFFERED[0]} to {OFFERED[-1]}")

    async def await_fixed(self, port: int, attempt_id: str, say: Callable[[str], None]) -> None:
        """If another replica has it, the server can find a better host than this one."""
        if not self.claim(port, attempt_id):
            raise StartFailure(f"Another replica on its host has port {port}", "ports_binding_failed")
        if listeners(port):
            say(f"Waiting for port {port}, which another program has. Listen on `$PORT`, or choose another `port`")
        while listeners(port):  # noqa: ASYNC110 - nothing announces the end of a listener
            await asyncio.sleep(POLL)


def has_failed_to_bind(port: int, output: Path) -> bool:
    """For a replica that has failed without listening. Only its last words tell that from any other crash."""
    with suppress(OSError), output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - TAIL))
        return bool(listeners(port) and _COMPLAINT.search(file.read()))
    return False


def port_in(variable: str) -> int:
    """Zero if the job's `PORT` holds something else."""
    return int(variable) if variable.isdecimal() and len(variable) < 6 else 0
