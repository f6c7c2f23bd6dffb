"""One replica of a service reconciles. A lease picks it, and an epoch fences its writes."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import select

from moorage.errors import Unavailable
from moorage_chassis.db.database import Database, Deposed, Transaction
from moorage_chassis.db.tables import ServiceState

log = logging.getLogger(__name__)

T = TypeVar("T")

LEASE = timedelta(seconds=15)
RENEW_EVERY = 5.0
LEASE_TOPIC = "lease"


@dataclass
class Term:
    """One spell as the leader."""

    db: Database
    epoch: int
    lease_until: datetime | None = None

    def is_certain(self, now: datetime) -> bool:
        """For deeds outside the database, which no epoch fences. Until its lease runs out, nobody else leads."""
        return self.lease_until is not None and now < self.lease_until

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await self.db.write(work, epoch=self.epoch)


Duty = Callable[[Term], Coroutine[Any, Any, None]]


async def lead(db: Database, replica: str, duties: Sequence[Duty]) -> None:
    """Runs the duties whenever this replica holds the lease."""
    while True:
        term = await _win_lease(db, replica)
        try:
            # In a task of its own: on Python 3.11 a group that fails leaves its task marked as cancelled, and that
            # task's next timeout then ends it without a word.
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_serve(term, duties))
        finally:
            term.lease_until = None  # its calls to clouds may still wait for a thread
            with suppress(Deposed, Unavailable):
                await term.write(_give_up)


def claim(tx: Transaction, replica: str) -> int | None:
    """Returns the new epoch if the lease could be had. A restarted replica need not wait for its own to run out."""
    state = tx.session.scalars(select(ServiceState)).one()
    if state.leader != replica and state.lease_until and state.lease_until > tx.now:
        return None
    state.epoch, state.leader, state.lease_until = state.epoch + 1, replica, tx.now + LEASE
    tx.wake(LEASE_TOPIC)
    return state.epoch


async def _win_lease(db: Database, replica: str) -> Term:
    def win(tx: Transaction) -> Term | None:
        return Term(db, epoch, tx.now + LEASE) if (epoch := claim(tx, replica)) else None

    with db.wakeups.subscribe(LEASE_TOPIC) as alarm:
        while True:
            with suppress(Unavailable):
                if term := await db.write(win):
                    return term
            await alarm.wait(RENEW_EVERY)


async def _serve(term: Term, duties: Sequence[Duty]) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_keep_lease(term))
            for duty in duties:
                tasks.create_task(duty(term))
    except* Deposed:
        log.warning("another replica has taken over as the leader")


async def _keep_lease(term: Term) -> None:
    def renew(tx: Transaction) -> datetime:
        tx.session.scalars(select(ServiceState)).one().lease_until = tx.now + LEASE
        return tx.now + LEASE

    while True:
        await asyncio.sleep(RENEW_EVERY)
        with suppress(Unavailable):
            term.lease_until = await term.write(renew)


def _give_up(tx: Transaction) -> None:
    tx.session.scalars(select(ServiceState)).one().lease_until = None
    tx.wake(LEASE_TOPIC)
