"""How users reach into a pod: its ports, its files, and an SSH server that runs in the agent."""

from __future__ import annotations

import asyncio
import shlex
import socket
import uuid
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from functools import cache, partial
from typing import Any

import asyncssh

from moorage.errors import FailedPrecondition
from moorage.wire.job_paths import HOME, KIT, LENT, is_under
from moorage.wire.pods import BUSYBOX, brief
from moorage_agent.pods.cluster import ClusterError
from moorage_agent.pods.entering import PIECE_SIZE, STDOUT, Command, Entrance
from moorage_agent.pods.kit import SESSION
from moorage_agent.pods.lookout import open_ports
from moorage_agent.reach.commands import SHELL
from moorage_agent.reach.sessions import CANNOT_RUN, variables_of
from moorage_agent.reach.ssh_server import LOOPBACK_NAMES, OPTIONS

_ENTER = f'[ ! -e {SESSION} ] || . {SESSION}; export PATH="$PATH:{LENT}"'
_PACK = 'cd "${at%/*}/" && tar -cf - "./${at##*/}"'
_SFTP = (
    "for folder in lib/openssh libexec/openssh lib/ssh libexec; do "
    "[ -x /usr/$folder/sftp-server ] && exec /usr/$folder/sftp-server; done; "
    "echo 'The image has no sftp-server. Use `moorage cp`, or `moorage exec` with tar.' >&2; exit 127"
)
_running: set[asyncio.Task[Any]] = set()


async def connect(
    entrance: Entrance, port: int, *, is_known: bool
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Port zero is the SSH server. The cluster says too late that a port is closed, so an unknown one is looked up."""
    if not port:
        ours, theirs = socket.socketpair()
        _in_background(_serve_ssh(entrance, ours))
        return await asyncio.open_connection(sock=theirs, limit=PIECE_SIZE)
    try:
        if not is_known and port not in await open_ports(entrance):
            raise ConnectionRefusedError
    except ClusterError as error:
        raise FailedPrecondition(f"Cannot reach the job's pod: {error}.") from None
    return await asyncio.open_connection(sock=await entrance.connect(port), limit=PIECE_SIZE)


async def archive_of(entrance: Entrance, path: str) -> AsyncGenerator[bytes, None]:
    word = (
        '"$HOME"' + shlex.quote(path[1:])
        if is_under(path, HOME)
        else shlex.quote(path if path[:1] == "/" else f"./{path}")
    )
    script = f"{_ENTER}; PATH={LENT}; [ -e {word} ] || exit 2; at=$(realpath {word}); {_PACK}"
    complaint = b""
    try:
        async with entrance.command([BUSYBOX, "sh", "-c", script]) as command:
            async for channel, data in command.output():
                if channel == STDOUT:
                    yield data
                else:
                    complaint = complaint or data
    except ClusterError as error:
        raise FailedPrecondition(f"Cannot read `{path}` in the job: {error}.") from None
    if command.exit_code:
        cause = brief(complaint.decode(errors="replace").removeprefix("tar: "))
        raise FailedPrecondition(f"Cannot read `{path}` in the job: {cause}." if cause else f"The job has no `{path}`.")


class _Server(asyncssh.SSHServer):
    def __init__(self, entrance: Entrance) -> None:
        self._entrance = entrance

    def begin_auth(self, username: str) -> bool:
        return False  # the gateway has checked whoever comes through a tunnel

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        return partial(self._relay, dest_port) if dest_host in LOOPBACK_NAMES else False

    async def _relay(self, port: int, reader: asyncssh.SSHReader[bytes], writer: asyncssh.SSHWriter[bytes]) -> None:
        async def copy(source: Any, sink: Any) -> None:
            with suppress(OSError, asyncssh.Error):
                while data := await source.read(PIECE_SIZE):
                    sink.write(data)
                    await sink.drain()
                sink.write_eof()

        from_job, to_job = await asyncio.open_connection(sock=await self._entrance.connect(port))
        both = asyncio.gather(copy(reader, to_job), copy(from_job, writer))
        both.add_done_callback(lambda _: writer.close())
        await writer.channel.wait_closed()
        to_job.close()
        await both


async def _serve_ssh(entrance: Entrance, sock: socket.socket) -> None:
    with suppress(OSError, asyncssh.Error):
        connection = await asyncssh.run_server(
            sock,
            server_factory=lambda: _Server(entrance),
            process_factory=partial(_attend, entrance),
            server_host_keys=[_host_key()],
            **OPTIONS,
        )
        await connection.wait_closed()


async def _attend(entrance: Entrance, process: asyncssh.SSHServerProcess[bytes]) -> None:
    line, terminal = _SFTP if process.subsystem else process.command, process.term_type is not None
    note = f"{KIT}/session-{uuid.uuid4().hex}"
    script = "; ".join([_ENTER, *[f"echo $$ >{note}"] * terminal, SHELL])
    variables = [f"{name}={value}" for name, value in variables_of(process.channel).items()]
    argv = [
        BUSYBOX,
        "env",
        "--",
        *variables,
        BUSYBOX,
        "sh",
        "-c",
        script,
        "sh",
        *(() if line is None else ("-c", line)),
    ]

    async def run() -> None:
        try:
            async with entrance.command(argv, stdin=True, terminal=terminal) as command:
                typing = asyncio.create_task(_copy_in(process, command))
                try:
                    async for channel, data in command.output():
                        (stream := process.stdout if channel == STDOUT else process.stderr).write(data)
                        await stream.drain()
                finally:
                    typing.cancel()
            process.exit(command.exit_code or 0)
        except ClusterError as error:
            with suppress(OSError):
                process.stderr.write(f"Cannot run a session in the job: {error}.\n".encode())
                process.exit(CANNOT_RUN)

    running = asyncio.create_task(run())
    await process.wait_closed()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    if terminal:  # a runtime leaves it running when its caller hangs up
        with suppress(ClusterError):
            await entrance.ask(f"kill -HUP $(cat {note}); rm {note}")


async def _copy_in(process: asyncssh.SSHServerProcess[bytes], command: Command) -> None:
    if process.term_type is not None:
        await command.resize(*process.term_size[:2])
    while True:
        try:
            data = await process.stdin.read(PIECE_SIZE)
        except asyncssh.TerminalSizeChanged as size:
            await command.resize(size.width, size.height)
        except (asyncssh.BreakReceived, asyncssh.SignalReceived):
            continue
        except (OSError, asyncssh.Error):
            return
        else:
            if data or process.term_type is None:  # the end of its input would close a terminal's output too
                await command.write(data)
            if not data:
                return


@cache
def _host_key() -> asyncssh.SSHKey:
    return asyncssh.generate_private_key("ssh-ed25519")


def _in_background(work: Coroutine[Any, Any, None]) -> None:
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_running.discard)
