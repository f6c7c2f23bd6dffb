import asyncio
from contextlib import suppress

from async_timeout import timeout


async def wait_at_most(seconds: float | None, *events: asyncio.Event) -> None:
    """For all of them. `None` sets no limit."""
    with suppress(asyncio.TimeoutError):
        async with timeout(seconds):
            for event in events:
                await event.wait()
