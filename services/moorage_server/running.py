"""The life of a server process: its logging, its signals and its failures."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from moorage.config.server import Settings
from moorage.errors import MoorageError
from moorage_chassis.telemetry import log_as_json
from moorage_server import wiring
from moorage_server.layout import Layout
from moorage_server.network import Network
from moorage_server.supervisor import Supervisor


def run_server(layout: Layout, settings: Settings, on_ready: Callable[[], None]) -> int:
    """Returns the signal that ended it."""
    return _run(layout, settings, Supervisor(layout, settings).run(on_ready))


def run_services(names: Sequence[str], layout: Layout, settings: Settings, network: Network) -> None:
    async def serve() -> None:
        async with wiring.hosting(names, layout, settings, network):
            await asyncio.Event().wait()

    _run(layout, settings, serve())


def _run(layout: Layout, settings: Settings, work: Coroutine[Any, Any, None]) -> int:
    received: list[int] = []

    async def until_signalled() -> None:
        task = asyncio.create_task(work)

        def end(number: int) -> None:
            if not received:  # a second signal must not cut the shutdown short
                task.cancel()
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, end, number)
        with suppress(asyncio.CancelledError):
            await task

    os.chdir(layout.run)
    log_as_json(settings.log_level)
    try:
        asyncio.run(until_signalled())
    except ExceptionGroup as group:  # before Python 3.11.4, `except*` would wrap the error again
        error: BaseException | None
        error, unexpected = group.split(MoorageError)
        if unexpected or error is None:
            raise
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    return received[0]
