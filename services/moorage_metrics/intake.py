"""Gathers pushes, so that many hosts share one commit."""

import asyncio
from functools import partial

from moorage.errors import Unavailable
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_metrics import store
from moorage_metrics.policy import Policy
from moorage_metrics.store import Push

PUSHES_AT_ONCE = 500
# Agents keep their samples, so it is better to turn them away than to hold all that comes after an outage.
MAX_WAITING_SIZE = 32 << 20


class Intake:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._db = chassis.db
        self._policy = policy
        self._waiting: list[tuple[Push, asyncio.Future[None]]] = []
        self._size = 0
        self._alarm = Alarm()

    async def add(self, push: Push) -> None:
        """Returns once it is stored."""
        if self._size > MAX_WAITING_SIZE:
            raise Unavailable("The metrics service is busy. Try again.")
        stored = asyncio.get_running_loop().create_future()
        self._waiting.append((push, stored))
        self._size += push.request.ByteSize()
        self._alarm.ring()
        await stored

    async def run(self) -> None:
        while True:
            await self._alarm.wait(linger=self._policy.sample_interval.total_seconds() / 20)
            waiting, self._waiting, self._size = self._waiting, [], 0
            for start in range(0, len(waiting), PUSHES_AT_ONCE):
                await self._commit(waiting[start : start + PUSHES_AT_ONCE])

    async def _commit(self, batch: list[tuple[Push, asyncio.Future[None]]]) -> None:
        failure = None
        try:
            await self._db.write(partial(store.add, pushes=[push for push, _ in batch], policy=self._policy))
        except Exception as error:
            failure = error
        for _, stored in batch:
            if stored.done():  # its caller has hung up
                continue
            if failure:
                stored.set_exception(failure)
            else:
                stored.set_result(None)
