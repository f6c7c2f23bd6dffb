"""Who listens on which port. Every function blocks."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

import psutil

from moorage_agent.runtimes.engine import Engine
from moorage_agent.supervision.container_job import DOCKER_ERRORS

_LISTEN = "0A"
_SOCKET = re.compile(r"socket:\[(\d+)]")


class Listener(NamedTuple):
    address: str
    port: int
    inode: str


def listeners(port: int | None = None) -> list[Listener]:
    """IPv4 first."""
    every = (*_table("tcp"), *_table("tcp6"))
    return [each for each in every if port in (None, each.port)]


def inodes_under(pid: int) -> set[str]:
    """Of the sockets that a process and its descendants have open."""
    links = []
    root = psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(FileNotFoundError, ProcessLookupError), os.scandir(f"/proc/{process.pid}/fd") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    links.append(os.readlink(entry))
    return set(_SOCKET.findall(" ".join(links)))


def inodes_in(container: str, engine: Engine) -> set[str]:
    """An agent without root cannot look into a container's processes, but can have the container do it."""
    with suppress(*DOCKER_ERRORS, psutil.Error):
        try:
            return inodes_under(engine.client.inspect_container(container)["State"]["Pid"])
        except PermissionError:
            command = ["sh", "-c", "ls -l /proc/[0-9]*/fd"]
            listing = engine.client.exec_start(engine.client.exec_create(container, command)["Id"])
            return set(_SOCKET.findall(listing.decode(errors="replace")))
    return set()


def listeners_in(lines: Iterable[str]) -> Iterator[Listener]:
    """Of lines of /proc/net/tcp. The kernel lists listeners first, so a host's connections need not be read."""
    for fields in takewhile(lambda fields: fields[3:4] == [_LISTEN], map(str.split, lines)):
        address, _, port = fields[1].partition(":")
        packed = b"".join(int(address[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(address), 8))
        text = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
        yield Listener(text.removeprefix("::ffff:"), int(port, 16), fields[9])


def _table(name: str) -> Iterator[Listener]:
    with suppress(FileNotFoundError), open(f"/proc/net/{name}") as table:
        yield from listeners_in(islice(table, 1, None))
