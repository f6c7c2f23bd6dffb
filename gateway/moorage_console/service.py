"""Listens from the start, and loads the console when its first visitor comes."""

import asyncio
import pkgutil
import socket
from functools import partial

from moorage_chassis.rpc import addresses
from moorage_chassis.service import Service
from moorage_console.policy import Policy


def build(policy: Policy) -> Service:
    """It is given no chassis, and so has no credential but its visitors'."""
    return Service(endpoints=[], background=[partial(_serve, policy)])


async def _serve(policy: Policy) -> None:
    with addresses.listen(policy.listen) as listener:
        await _first_visitor(listener)
        serve = await asyncio.to_thread(pkgutil.resolve_name, "moorage_console.app:serve")
        await serve(listener, policy)


async def _first_visitor(listener: socket.socket) -> None:
    loop, knocked = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, knocked.set)
    try:
        await knocked.wait()
    finally:
        loop.remove_reader(listener)
