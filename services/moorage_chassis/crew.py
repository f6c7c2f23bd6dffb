"""A reconcile loop for each row whose work is slow, so that one row holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from functools import partial

from sqlalchemy.orm import Session

from moorage.wire.channels import TRACE
from moorage_chassis.reconcile import reconcile
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm


class Crew:
    """`due` gives the id and revision of each row that needs work. A new revision wakes that row's loop."""

    def __init__(
        self,
        chassis: Chassis,
        name: str,
        due: Callable[[Session], Mapping[str, int]],
        work: Callable[[str], Awaitable[datetime | None]],
    ) -> None:
        self._chassis = chassis
        self._name = name
        self._due = due
        self._work = work
        self._revisions: Mapping[str, int] = {}
        self._alarms: dict[str, Alarm] = {}

    async def run(self, topic: str) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            with self._chassis.db.wakeups.subscribe(topic) as alarm:
                await self._chassis.reconcile(f"{self._name} roster", self._muster, alarm)

    async def _muster(self) -> None:
        earlier, self._revisions = self._revisions, await self._chassis.db.read(self._due)
        for row_id in self._revisions.keys() - self._alarms.keys():
            self._alarms[row_id] = Alarm()
            self._tasks.create_task(self._attend(row_id))
        for row_id, alarm in self._alarms.items():
            if row_id in earlier and earlier[row_id] != self._revisions.get(row_id):
                alarm.ring(TRACE.get())

    async def _attend(self, row_id: str) -> None:
        """It is never cancelled from outside, since a call in a thread would go on unseen."""
        chassis, work = self._chassis, partial(self._work, row_id)
        await reconcile(
            self._name, work, self._alarms[row_id], chassis.world, chassis.telemetry, lambda: row_id in self._revisions
        )
        del self._alarms[row_id]
