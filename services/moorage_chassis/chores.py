"""Work that nothing waits for, such as removing what has expired."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm

Chore = Callable[[], Awaitable[bool | None]]
"""Does one short batch, and returns whether there may be more."""

HOUR = timedelta(hours=1)
FIRST_WAIT = timedelta(minutes=1)
BETWEEN_BATCHES = timedelta(seconds=0.05)
DAWN = datetime(1970, 1, 1, tzinfo=UTC)


async def repeat(chassis: Chassis, name: str, chore: Chore, every: timedelta = HOUR) -> None:
    """It stays out of the way of a service's start. One that fails waits for its next turn."""
    now = chassis.world.now
    due = now() + min(every, FIRST_WAIT)

    async def run_pass() -> datetime:
        nonlocal due
        if now() >= due:
            due = now() + every
            if await chore():
                due = now() + BETWEEN_BATCHES
        return due

    await chassis.reconcile(name, run_pass, Alarm())


def pace_for(keep: timedelta | None) -> timedelta:
    """How often to look for what is kept for that long."""
    return max(timedelta(seconds=1), min(keep / 10, HOUR)) if keep else HOUR


def horizon(now: datetime, keep: timedelta) -> datetime:
    """What is older than this has expired. A setting may reach back farther than the calendar does."""
    return now - min(keep, now - DAWN)
