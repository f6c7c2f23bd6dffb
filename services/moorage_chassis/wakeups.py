"""Hints that something changed. They only shorten a wait: the tables are the truth."""

import asyncio
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

SAFETY_NET = 30.0


class Waking(NamedTuple):
    lag: float = 0
    """Seconds since the first ring, or since it was due."""
    cause: str = ""


class Alarm:
    """Wakes one waiter. Rings are merged, and one that comes before the wait is not lost."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._rung_at = 0.0
        self._cause = ""

    def ring(self, cause: str = "") -> None:
        """`cause` is the trace of the call that rings it."""
        if not self._rung.is_set():
            self._rung_at = asyncio.get_running_loop().time()
        self._cause = self._cause or cause
        self._rung.set()

    async def wait(self, timeout: float = math.inf, *, linger: float = 0, net: float = SAFETY_NET) -> Waking:
        """It lingers after a ring, and the rings of that time are merged too."""
        clock = asyncio.get_running_loop().time
        due = clock() + min(timeout, net)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(due):
                await self._rung.wait()
        if self._rung.is_set():
            due = min(due, self._rung_at)
            if linger:
                await asyncio.sleep(linger)
        self._rung.clear()
        cause, self._cause = self._cause, ""
        return Waking(max(0, clock() - due), cause)


class Wakeups:
    def __init__(self) -> None:
        self._alarms: dict[str, dict[Alarm, None]] = {}
        """In the order in which they subscribed, so that a simulation can be replayed."""

    @contextmanager
    def subscribe(self, topic: str) -> Iterator[Alarm]:
        """Subscribe before reading, or a change in between goes unnoticed."""
        alarm = Alarm()
        self._alarms.setdefault(topic, {})[alarm] = None
        try:
            yield alarm
        finally:
            del self._alarms[topic][alarm]
            if not self._alarms[topic]:
                del self._alarms[topic]

    def fire(self, topics: Iterable[str], cause: str = "") -> None:
        for topic in topics:
            for alarm in self._alarms.get(topic, ()):
                alarm.ring(cause)

    def fire_all(self) -> None:
        self.fire(self._alarms)
