"""A job's SSH server. Its sessions run inside the job, so the image needs no sshd."""

from __future__ import annotations

import asyncio
import socket
from typing import Any

import asyncssh

from moorage_agent.reach.sessions import Session
from moorage_agent.supervision.records import Order

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
FIRST_UNPRIVILEGED_PORT = 1024
OPTIONS: dict[str, Any] = {
    "encoding": None,
    "line_editor": False,
    "agent_forwarding": False,  # its socket would be the agent's account's, and outside a container
    "gss_host": None,
    "config": None,
    "compression_algs": None,
    "encryption_algs": ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"],
}


class _Server(asyncssh.SSHServer):
    def __init__(self, order: Order, *, trusted: bool) -> None:
        self._order = order
        self._trusted = trusted

    def begin_auth(self, username: str) -> bool:
        return not self._trusted

    def session_requested(self) -> Any:
        return Session(self._order)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return True  # the job has the host's network too

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return listen_host in LOOPBACK_NAMES and not 0 < listen_port < FIRST_UNPRIVILEGED_PORT


def serve(order: Order, own: int, nodes: int | None = None) -> None:
    """`own` is a Unix socket that only the agent can reach: the gateway has checked whoever comes through it."""
    key = (
        asyncssh.import_private_key(order.node_key) if order.node_key else asyncssh.generate_private_key("ssh-ed25519")
    )
    options = {"server_host_keys": [key], **OPTIONS}

    async def listen() -> None:
        await asyncssh.listen(
            sock=socket.socket(fileno=own), server_factory=lambda: _Server(order, trusted=True), **options
        )
        if nodes is not None:
            await asyncssh.listen(
                sock=socket.socket(fileno=nodes),
                server_factory=lambda: _Server(order, trusted=False),
                authorized_client_keys=asyncssh.import_authorized_keys(key.export_public_key().decode()),
                **options,
            )
        await asyncio.Event().wait()

    asyncio.run(listen())
