"""Acts on each batch of another service's watch exactly once, across restarts."""

from collections.abc import AsyncIterable, Callable
from functools import partial
from typing import TypeVar

from moorage.wire.watch import Batch, WatchResponse, follow
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import Bookmark
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm

Item = TypeVar("Item")


async def consume(
    chassis: Chassis,
    term: Term,
    name: str,
    watch: Callable[[str], AsyncIterable[WatchResponse[Item]]],
    apply: Callable[[Transaction, list[Item]], None],
) -> None:
    def write(tx: Transaction, batch: Batch[Item]) -> None:
        apply(tx, batch.items)
        tx.session.merge(Bookmark(watch=name, cursor=batch.cursor))

    async def from_bookmark() -> None:
        bookmark = await chassis.db.read(lambda session: session.get(Bookmark, name))
        async for batch in follow(watch, chassis.world.backoff(), bookmark.cursor if bookmark else ""):
            if batch.items:
                await term.write(partial(write, batch=batch))

    await chassis.reconcile(name, from_bookmark, Alarm())
