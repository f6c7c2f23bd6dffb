"""A copy of what another service's watch sends."""

from collections.abc import AsyncIterable, Callable, Mapping
from typing import Generic, TypeVar

from moorage.wire.watch import WatchResponse, follow
from moorage_chassis.service import Chassis

Item = TypeVar("Item")


class Replica(Generic[Item]):
    def __init__(
        self, chassis: Chassis, key: Callable[[Item], str], is_live: Callable[[Item], bool], *topics: str
    ) -> None:
        self._chassis = chassis
        self._key = key
        self._is_live = is_live
        self._topics = topics
        self.is_synced = False
        self.items: Mapping[str, Item] = {}
        """Replaced on each change and never altered, so that a transaction's thread can read it."""

    async def follow(
        self,
        watch: Callable[[str], AsyncIterable[WatchResponse[Item]]],
        on_change: Callable[[Item | None, Item], None] = lambda earlier, item: None,
    ) -> None:
        async for batch in follow(watch, self._chassis.world.backoff()):
            items = {} if batch.snapshot else dict(self.items)
            for item in batch.items:
                if not batch.snapshot:
                    on_change(items.get(self._key(item)), item)
                if self._is_live(item):
                    items[self._key(item)] = item
                else:
                    items.pop(self._key(item), None)
            self.items, self.is_synced = items, True
            self._chassis.db.wakeups.fire(self._topics)
