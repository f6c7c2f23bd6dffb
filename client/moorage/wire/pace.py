"""Lets a busy loop work in batches, and holds up none that has time to spare."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

BUSY_SHARE = 0.25
BURST = 0.5
LONGEST_REST = 0.25


class Pace:
    """A round costs nearly the same for one job as for ten, so a loop that is always at work is made to rest."""

    def __init__(self) -> None:
        self._even_at = 0.0
        """When its rests will have made up for its work."""

    @contextmanager
    def working(self) -> Iterator[None]:
        clock = asyncio.get_running_loop().time
        began = clock()
        yield
        even_at = max(self._even_at, began) + (clock() - began) / BUSY_SHARE
        self._even_at = min(even_at, clock() + BURST + LONGEST_REST)

    async def rest(self) -> None:
        if (seconds := self._even_at - BURST - asyncio.get_running_loop().time()) > 0:
            await asyncio.sleep(seconds)
