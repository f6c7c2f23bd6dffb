"""A moment at which a server can stop. gRPC drops the calls that arrive just then, and Envoy cannot retry them."""

import asyncio

LOOK_EVERY = 0.1
# Counted in looks, since time in which the process was held up says nothing about its callers.
QUIET_LOOKS = 10
MOST_LOOKS = 100


class Lull:
    def __init__(self) -> None:
        self._quiet_looks = 0

    def note_call(self) -> None:
        self._quiet_looks = 0

    async def wait(self) -> None:
        """It gives up in the end, since the callers of a last replica have nowhere else to turn."""
        for _ in range(MOST_LOOKS):
            await asyncio.sleep(LOOK_EVERY)
            self._quiet_looks += 1
            if self._quiet_looks >= QUIET_LOOKS:
                return
