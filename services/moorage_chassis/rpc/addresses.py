"""Where replicas are: `unix:PATH`, `NAME:PORT` for all of that name's addresses, or `IP:PORT,IP:PORT`."""

import asyncio
import ipaddress
import os
import random
import re
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from moorage.errors import Unavailable

SOCKET = "unix:"
# Counted from a replica's own port: for what it serves beside gRPC, and for probes, which have no certificate.
SIDE_PORT, PROBE_PORT = 1, 2
BACKLOG = 1024
CONNECT_TIMEOUT = 10

_PLACE = re.compile(r"(?:([A-Za-z0-9][A-Za-z0-9._-]{0,252})|\[([0-9A-Fa-f:]+)]):([0-9]{1,5})")


class Place(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_socket(address: str) -> bool:
    return address.startswith(SOCKET)


def places(address: str) -> list[Place]:
    """Raises ValueError, with what it must be."""
    found = []
    for part in address.split(","):
        if not (match := _PLACE.fullmatch(part)) or not 0 < int(match[3]) < 1 << 16:
            raise ValueError("must be HOST:PORT, with a port from 1 to 65535 and an IPv6 address in brackets")
        found.append(Place(match[1] or match[2], int(match[3])))
    if len(found) > 1 and {_ip_version(each.host) for each in found} not in ({4}, {6}):
        raise ValueError("may list only IP addresses, all of one version")
    return found


def shifted(address: str, offset: int) -> str:
    return ",".join(str(Place(host, port + offset)) for host, port in places(address))


def target(address: str) -> str:
    """As gRPC names it."""
    if is_socket(address):
        return address
    version = _ip_version(places(address)[0].host)
    return f"ipv{version}:{address}" if version else f"dns:///{address}"


async def resolve(address: str) -> list[str]:
    """One address for each replica. Raises OSError if a name is unknown."""
    if is_socket(address):
        return [address]
    found = []
    for host, port in places(address):
        answers = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family = min(answer[0] for answer in answers)  # a replica may have an address of each
        found += [str(Place(str(answer[4][0]), port)) for answer in answers if answer[0] == family]
    return sorted(set(found))


def listen(address: str) -> socket.socket:
    if is_socket(address):
        path = Path(address.removeprefix(SOCKET))
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX, backlog=BACKLOG)
    (place,) = places(address)
    family = socket.AF_INET6 if ":" in place.host else socket.AF_INET
    try:
        return socket.create_server(place, family=family, backlog=BACKLOG)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {address}: {os.strerror(error.errno or 0).lower()}.") from None


def connect(address: str) -> socket.socket:
    """To any one of them."""
    if not is_socket(address):
        connection = socket.create_connection(random.choice(places(address)), CONNECT_TIMEOUT)
        connection.settimeout(None)
        return connection
    with ExitStack() as unless_connected:
        connection = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(address.removeprefix(SOCKET))
        unless_connected.pop_all()
    return connection


def _ip_version(host: str) -> int:
    try:
        return ipaddress.ip_address(host).version
    except ValueError:
        return 0
