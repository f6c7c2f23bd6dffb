"""One replica of a service reconciles. A lease picks it, and an epoch fences its writes."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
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


@dataclass(frozen=True)
class Term:
    """One spell as the leader."""

    db: Database
    epoch: int

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await self.db.write(work, epoch=self.epoch)


Duty = Callable[[Term], Coroutine[Any, Any, None]]


async def lead(db: Database, replica: str, duties: Sequence[Duty]) -> None:
    """Runs the duties whenever this replica holds the lease."""
    while True:
        term = await _win_lease(db, replica)
        try:
            # In a task of its own. On Python 3.11, a group that has failed leaves its task marked as cancelled, and
            # before 3.11.3 the next timeout would then end that task without a word.
            await asyncio.create_task(_serve(term, duties))
        except* Deposed:
            log.warning("another replica has taken over as the leader")
        finally:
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
    with db.wakeups.subscribe(LEASE_TOPIC) as alarm:
        while True:
            with suppress(Unavailable):
                if epoch := await db.write(lambda tx: claim(tx, replica)):
                    return Term(db, epoch)
            await alarm.wait(RENEW_EVERY)


async def _serve(term: Term, duties: Sequence[Duty]) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_keep_lease(term))
        for duty in duties:
            tasks.create_task(duty(term))


async def _keep_lease(term: Term) -> None:
    def renew(tx: Transaction) -> None:
        tx.session.scalars(select(ServiceState)).one().lease_until = tx.now + LEASE

    while True:
        await asyncio.sleep(RENEW_EVERY)
        with suppress(Unavailable):
            await term.write(renew)


def _give_up(tx: Transaction) -> None:
    tx.session.scalars(select(ServiceState)).one().lease_until = None
    tx.wake(LEASE_TOPIC)
