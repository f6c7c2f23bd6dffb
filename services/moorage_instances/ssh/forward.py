"""Holds the reverse forward of a rented machine that cannot reach the server by itself."""

import asyncio
from contextlib import suppress
from functools import partial

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from moorage.api.instances.v1.spec_pb2 import SshHost, SshLogin
from moorage.errors import MoorageError, Unavailable
from moorage_instances.renting.boot_script import FORWARDED_PORT, login_key
from moorage_instances.ssh.connection import BROKEN, Connection
from moorage_instances.ssh.link import MAX_PROBLEM, Link

# After a laptop has slept, the sshd of its last connection still holds the port.
_TAKE_OVER = b"""
file=~/.moorage-link; earlier=$(cat "$file" 2>/dev/null)
case $(cat "/proc/$earlier/comm" 2>/dev/null) in sshd*) [ "$earlier" = $PPID ] || kill "$earlier";; esac
echo $PPID > "$file"
"""


class Forward(Link):
    """No host key is pinned: nothing secret is sent, and the TLS inside the forward is pinned."""

    async def run(self) -> None:
        backoff = self._tools.chassis.world.backoff(self._tools.policy.heartbeat_interval.total_seconds())
        while True:
            try:
                await self._hold_forward()
                backoff.reset()
            except (MoorageError, *BROKEN) as error:
                problem = (
                    str(error).partition(". ")[0] if isinstance(error, MoorageError) else "The SSH connection broke"
                )
                with suppress(Unavailable):
                    if not self._is_heard():
                        await self._note(problem=problem.replace("\0", "")[:MAX_PROBLEM])
            await asyncio.sleep(backoff.next_delay())

    async def _hold_forward(self) -> None:
        instance = self._instance
        key = login_key(instance, self._tools.chassis.vault)
        text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        login = SshLogin(hostname=instance.hostname, user=instance.rented.rental.user, private_key=text)
        connection = Connection(SshHost(login=login), {})
        try:
            await self._in_thread(connection.open)
            await self._in_thread(partial(connection.run, "exec sh -s", [_TAKE_OVER]))
            port = await self._in_thread(partial(connection.forward, FORWARDED_PORT, self._tools.policy.gateway.socket))
            if port != FORWARDED_PORT:
                raise Unavailable(f"Its port {FORWARDED_PORT} is taken")
            await self._note()
            await self._keep_alive(connection)
        finally:
            connection.close()
