"""The agent's end of a job's SSH server, which is started when it is first needed."""

from __future__ import annotations

import asyncio
import fcntl
import logging
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from moorage.home import is_locked
from moorage_agent.programs import own_module
from moorage_agent.runtimes.cluster import NODE_SSH_PORT
from moorage_agent.runtimes.container_files import writing
from moorage_agent.runtimes.engine import Engine
from moorage_agent.runtimes.lending import lend_programs
from moorage_agent.supervision.container_job import DOCKER_ERRORS, explain
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.job import StartFailure

log = logging.getLogger(__name__)

POLL = 0.05
PORT_TRIES = 100
BACKLOG = 1024


class Door:
    def __init__(self, folder: AttemptFolder, engine: Engine) -> None:
        self._folder = folder
        self._engine = engine
        self._turn = asyncio.Lock()

    async def open(self) -> None:
        async with self._turn:
            if not is_locked(self._folder.ssh_lock):
                await asyncio.to_thread(self._start)

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        await self.open()
        with self._socket_path() as path:
            return await asyncio.open_unix_connection(path)

    async def closed(self) -> None:
        """The server ends by itself after the job, with all that its sessions have started."""
        async with self._turn:
            while is_locked(self._folder.ssh_lock):  # noqa: ASYNC110 - it may be an earlier agent's child
                await asyncio.sleep(POLL)

    def _start(self) -> None:
        """The sockets are made here, so connections queue up while the server loads."""
        order = self._folder.read_order()
        if order.container and not order.node_key:  # a node has had them from the start
            try:
                with writing(self._engine.client, order.container) as files:
                    lend_programs(files.bundle)
            except DOCKER_ERRORS as error:
                log.warning("cannot lend programs to %s: %s", order.container, explain(error))
        with ExitStack() as stack:
            lock = stack.enter_context(self._folder.ssh_lock.open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            path = stack.enter_context(self._socket_path())
            with suppress(FileNotFoundError):
                os.unlink(path)
            listeners = [stack.enter_context(socket.create_server(path, family=socket.AF_UNIX, backlog=BACKLOG))]
            if order.node_key:
                listeners.append(stack.enter_context(_listen_to_nodes(order.node_address)))
            descriptors = [listener.fileno() for listener in listeners]
            subprocess.run(
                [*own_module("moorage_agent.reach.warden"), str(self._folder.path), *map(str, descriptors)],
                cwd=self._folder.path,
                stdin=subprocess.DEVNULL,
                pass_fds=[lock.fileno(), *descriptors],
                start_new_session=True,
                check=False,
            )

    @contextmanager
    def _socket_path(self) -> Iterator[str]:
        """A socket's whole path may have only 107 bytes."""
        folder = os.open(self._folder.path, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/ssh.sock"
        finally:
            os.close(folder)


async def await_node_port(address: str) -> None:
    for tries_left in reversed(range(PORT_TRIES)):
        try:
            _listen_to_nodes(address).close()
            return
        except OSError as error:
            if not tries_left:
                cause = os.strerror(error.errno or 0).lower()
                raise StartFailure(f"Its nodes need port {NODE_SSH_PORT} of {address} for SSH: {cause}") from None
        await asyncio.sleep(POLL)


def _listen_to_nodes(address: str) -> socket.socket:
    return socket.create_server((address, NODE_SSH_PORT), backlog=BACKLOG)
