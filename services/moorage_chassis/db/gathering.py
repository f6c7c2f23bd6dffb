"""Gathers the writes of many hosts, so that they share one commit."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Generic, TypeVar

from moorage.errors import Unavailable
from moorage_chassis.db.database import Database, Transaction
from moorage_chassis.wakeups import Alarm

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 500
COMMITS_PER_INTERVAL = 20
# However long the interval is, a call has its deadline.
LONGEST_PAUSE = 0.5


class Gatherer(Generic[Item, Result]):
    def __init__(
        self, db: Database, write: Callable[[Transaction, Sequence[Item]], Sequence[Result]], interval: timedelta
    ) -> None:
        """`write` returns a result for each item. Each host sends one in an `interval`."""
        self._db = db
        self._write = write
        self._pause = min(interval.total_seconds() / COMMITS_PER_INTERVAL, LONGEST_PAUSE)
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._alarm = Alarm()

    async def add(self, item: Item) -> Result:
        """Returns once it is stored."""
        stored: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, stored))
        self._alarm.ring()
        try:
            return await stored
        except asyncio.CancelledError:  # or all that callers gave up during an outage would pile up
            self._waiting = [each for each in self._waiting if each[1] is not stored]
            raise

    async def run(self) -> None:
        while True:
            await self._alarm.wait()
            waiting, self._waiting = self._waiting, []
            for start in range(0, len(waiting), AT_ONCE):
                await self._commit(waiting[start : start + AT_ONCE])
            await asyncio.sleep(self._pause)

    async def _commit(self, batch: Sequence[tuple[Item, asyncio.Future[Result]]]) -> None:
        items = [item for item, _ in batch]
        try:
            results = await self._db.write(lambda tx: self._write(tx, items))
        except Exception as failure:
            # One host's bad report must not fail the others.
            if len(batch) > 1 and not isinstance(failure, Unavailable):
                for each in batch:
                    await self._commit([each])
            for _, stored in batch:
                if not stored.done():
                    stored.set_exception(failure)
        else:
            for (_, stored), result in zip(batch, results, strict=True):
                if not stored.done():  # or its caller has hung up
                    stored.set_result(result)
