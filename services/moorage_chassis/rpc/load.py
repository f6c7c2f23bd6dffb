"""Refuses users' calls past a limit, so that those of agents and services, and urgent ones, never queue behind many."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.errors import Unavailable

# An open stream mostly waits.
STREAMS_PER_CALL = 16
RETRY_AFTER = 1.0


class Load:
    def __init__(self, max_calls: int) -> None:
        self._limits = {False: max_calls, True: max_calls * STREAMS_PER_CALL}
        self._open: Counter[tuple[bool, bool]] = Counter()

    @contextmanager
    def taking(self, *, is_stream: bool, is_anonymous: bool) -> Iterator[None]:
        """Calls that need no token have room of their own, or anybody could keep users out."""
        kind = is_stream, is_anonymous
        if self._open[kind] >= self._limits[is_stream]:
            message = "The server is too busy, and has not acted on this call. Try again in a second."
            raise Unavailable(message, reason="OVERLOADED", retry_after=RETRY_AFTER)
        self._open[kind] += 1
        try:
            yield
        finally:
            self._open[kind] -= 1
