"""Whether this replica leads, and where the one that does can be reached."""

import asyncio
from collections.abc import Callable

from sqlalchemy import select

from moorage.errors import Unavailable
from moorage_chassis.db.database import Database
from moorage_chassis.db.tables import ServiceState
from moorage_chassis.leader import LEASE, LEASE_TOPIC, RENEW_EVERY, Term
from moorage_chassis.world import World

# Long enough for a dead leader's lease to run out.
VACANCY = LEASE.total_seconds() + 2 * RENEW_EVERY


class Office:
    def __init__(self, db: Database, world: World, replica: str) -> None:
        self._db = db
        self._world = world
        self._replica = replica
        self.is_held = False
        self.on_change: Callable[[], None] = lambda: None

    async def hold(self, term: Term) -> None:
        """A duty."""
        self._set(is_held=True)
        try:
            await asyncio.Event().wait()
        finally:
            self._set(is_held=False)

    async def locate(self, request: object) -> str:
        """Waits for there to be a leader. Empty if it is this replica."""
        deadline = asyncio.get_running_loop().time() + VACANCY
        with self._db.wakeups.subscribe(LEASE_TOPIC) as alarm:
            while not self.is_held:
                state = await self._db.read(lambda session: session.scalars(select(ServiceState)).one())
                if state.leader != self._replica and state.lease_until and state.lease_until > self._world.now():
                    return state.leader.rpartition(" ")[2]
                if asyncio.get_running_loop().time() > deadline:
                    raise Unavailable("No replica of the service leads just now.")
                await alarm.wait(1)
        return ""

    def _set(self, *, is_held: bool) -> None:
        self.is_held = is_held
        self.on_change()
        self._db.wakeups.fire([LEASE_TOPIC])
