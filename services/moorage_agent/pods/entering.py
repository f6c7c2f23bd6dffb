"""Commands and connections inside one pod."""

from __future__ import annotations

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO

import aiohttp
from async_timeout import timeout

from moorage.wire.job_paths import LENT
from moorage.wire.pods import BUSYBOX, JOB, brief
from moorage_agent.pods.cluster import Cluster, ClusterError

PIECE_SIZE = 1 << 16
STDIN, STDOUT, STDERR, OUTCOME, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255
PORT_DATA, PORT_NUMBER_SIZE = 0, 2
HANG_UP_POLL = 0.5
# What the job prints for a script of the agent's is not to be trusted to be short.
LONGEST_ANSWER = 1 << 20
SCRIPT_TIMEOUT = 20


class Command:
    """One that runs in a container."""

    def __init__(self, channels: aiohttp.ClientWebSocketResponse) -> None:
        self._channels = channels
        self.exit_code: int | None = None

    async def write(self, data: bytes) -> None:
        """No data ends its input. It may have ended without reading it all."""
        with suppress(ConnectionError):
            await self._channels.send_bytes(bytes([STDIN]) + data if data else bytes([CLOSE, STDIN]))

    async def resize(self, width: int, height: int) -> None:
        with suppress(ConnectionError):
            size = {"Width": width & 0xFFFF, "Height": height & 0xFFFF}
            await self._channels.send_bytes(bytes([RESIZE]) + json.dumps(size).encode())

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        """Each piece with its channel. Afterwards `exit_code` is set."""
        async for message in self._channels:
            if message.type == aiohttp.WSMsgType.BINARY and len(message.data) > 1:
                if message.data[0] == OUTCOME:
                    self.exit_code = _exit_code(message.data[1:])
                    return
                yield message.data[0], message.data[1:]
        raise ClusterError("the connection to the pod was cut")


class Entrance:
    def __init__(self, cluster: Cluster, pod_name: str) -> None:
        self._cluster = cluster
        self._path = f"pods/{pod_name}"
        self._forwards: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def command(
        self, argv: Sequence[str], container: str = JOB, *, stdin: bool = False, terminal: bool = False
    ) -> AsyncIterator[Command]:
        streams = {"stdin": stdin, "stdout": True, "stderr": not terminal, "tty": terminal}
        query = [("container", container), *(("command", word) for word in argv)]
        query += [(name, "true") for name, is_wanted in streams.items() if is_wanted]
        async with self._cluster.socket(f"{self._path}/exec", query, "v5.channel.k8s.io") as channels:
            yield Command(channels)

    async def ask(self, script: str) -> str:
        """Runs it in the job, with BusyBox's programs, and returns what it prints."""
        answer, argv = b"", [BUSYBOX, "sh", "-c", f'PATH={LENT}:"$PATH"; {script}']
        try:
            async with timeout(SCRIPT_TIMEOUT), self.command(argv) as command:
                async for channel, data in command.output():
                    answer = (answer + data * (channel == STDOUT))[:LONGEST_ANSWER]
        except asyncio.TimeoutError:
            raise ClusterError("the pod does not answer") from None
        return answer.decode(errors="replace")

    async def feed(self, container: str, script: str, file: IO[bytes]) -> str:
        """Returns the script's complaint if it fails."""

        async def send(command: Command) -> None:
            while data := await asyncio.to_thread(file.read, PIECE_SIZE):
                await command.write(data)
            await command.write(b"")

        file.seek(0)
        async with self.command(["sh", "-c", script], container, stdin=True) as command:
            sending = asyncio.create_task(send(command))
            try:
                said = b"".join([data async for _, data in command.output()])
            finally:
                sending.cancel()
        return (brief(said.decode(errors="replace")) or f"code {command.exit_code}") if command.exit_code else ""

    async def connect(self, port: int) -> socket.socket:
        """To the pod's loopback. If nothing listens there, the socket is closed from the other end."""
        ours, theirs = socket.socketpair()
        self._forwards.add(task := asyncio.create_task(self._forward(port, ours)))
        task.add_done_callback(self._forwards.discard)
        return theirs

    async def _forward(self, port: int, ours: socket.socket) -> None:
        loop = asyncio.get_running_loop()

        async def inwards(channels: aiohttp.ClientWebSocketResponse) -> None:
            with suppress(OSError):
                while data := await loop.sock_recv(ours, PIECE_SIZE):
                    await channels.send_bytes(bytes([PORT_DATA]) + data)
                # The protocol cannot pass on the end of one direction. Sending nothing fails once both have ended.
                while not ours.send(b""):  # noqa: ASYNC110 - nothing announces it
                    await asyncio.sleep(HANG_UP_POLL)
            await channels.close()

        ours.setblocking(False)
        with ours, suppress(ClusterError, OSError):
            query, heading = [("ports", str(port))], PORT_NUMBER_SIZE
            async with self._cluster.socket(f"{self._path}/portforward", query, "v4.channel.k8s.io") as channels:
                sending = asyncio.create_task(inwards(channels))
                try:
                    async for message in channels:
                        if message.type == aiohttp.WSMsgType.BINARY and message.data[0] == PORT_DATA:
                            await loop.sock_sendall(ours, message.data[1 + heading :])
                            heading = 0
                finally:
                    sending.cancel()
                    await asyncio.gather(sending, return_exceptions=True)


def _exit_code(report: bytes) -> int:
    status = json.loads(report)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise ClusterError(brief(status.get("message", "the command did not start")))
