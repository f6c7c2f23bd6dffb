"""Takes pushes in, as many as it has room for."""

from collections.abc import Sequence

from moorage.errors import Unavailable
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.gathering import Gatherer
from moorage_chassis.service import Chassis
from moorage_metrics import store
from moorage_metrics.policy import Policy
from moorage_metrics.store import Push

# Agents keep their samples, so it is better to turn them away than to hold all that comes after an outage.
MAX_WAITING_SIZE = 32 << 20


class Intake:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._policy = policy
        self._size = 0
        self._pushes = Gatherer(chassis.db, self._write, policy.sample_interval)

    async def add(self, push: Push) -> None:
        """Returns once it is stored."""
        if self._size > MAX_WAITING_SIZE:
            raise Unavailable("The metrics service is busy. Try again.")
        self._size += (size := push.request.ByteSize())
        try:
            await self._pushes.add(push)
        finally:
            self._size -= size

    async def run(self) -> None:
        await self._pushes.run()

    def _write(self, tx: Transaction, pushes: Sequence[Push]) -> list[None]:
        store.add(tx, pushes, self._policy)
        return [None] * len(pushes)
