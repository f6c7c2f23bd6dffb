"""This replica's copy of the tables, so that a search touches no database."""

import asyncio
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from moorage.api.offers.v1.internal_pb2 import Snapshot
from moorage_chassis.service import Chassis
from moorage_offers import store, topics

if TYPE_CHECKING:
    from moorage_offers.catalog import Catalog


class Mirror:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._loading = asyncio.Lock()
        self._loaded: dict[str, int] = {}
        self._changed = asyncio.Event()
        self.state = store.State((), {}, ())
        self.catalog: Catalog | None = None
        """None while there are no prices, so that a server without any never loads numpy."""

    async def follow(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.CHANGED) as alarm:
            await self._chassis.reconcile("mirror", self.load, alarm)

    async def load(self) -> datetime | None:
        """Searches go on with the old catalog until the new one is whole."""
        async with self._loading:
            self.state, self._loaded, self.catalog = await self._chassis.db.read(self._read)
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        return None

    async def next_change(self) -> None:
        await self._changed.wait()

    def _read(self, session: Session) -> "tuple[store.State, dict[str, int], Catalog | None]":
        state = store.read_state(session)
        stored = {backend: each.snapshot_revision for backend, each in state.sources.items() if each.snapshot_revision}
        if stored == self._loaded or not stored:
            return state, stored, self.catalog if stored else None
        from moorage_offers.catalog import Catalog

        return state, stored, Catalog([Snapshot.FromString(content) for content in store.read_snapshots(session)])
