"""Removes old events: from the ledger, and from the journals that it has read them from."""

from datetime import timedelta
from functools import partial

from moorage.api.common.v1.events_pb2 import TrimJournalRequest
from moorage.api.common.v1.events_pb2_grpc import EventsInternalServiceStub
from moorage_chassis import chores
from moorage_chassis.db.tables import Bookmark
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_ledger import collecting, history

TRIM_PATIENCE = 60


async def expire_events(chassis: Chassis, keep: timedelta, term: Term) -> None:
    async def drop_some() -> bool:
        return await term.write(lambda tx: history.drop_before(tx, chores.horizon(tx.now, keep)))

    await chores.repeat(chassis, "retention", drop_some, chores.pace_for(keep))


async def trim_journal(chassis: Chassis, service: str, keep: timedelta | None, term: Term) -> None:
    """Also without `keep`, since request ids expire all the same."""
    chore = partial(trim_some, chassis, service, keep)
    await chores.repeat(chassis, f"journal of {service}", chore, chores.pace_for(keep))


async def trim_some(chassis: Chassis, service: str, keep: timedelta | None) -> bool:
    request = TrimJournalRequest()
    bookmark = await chassis.db.read(lambda session: session.get(Bookmark, collecting.watch_of(service)))
    if keep and bookmark:
        request.cursor = bookmark.cursor
        request.keep_time.FromDatetime(chores.horizon(chassis.world.now(), keep))
    reply = await EventsInternalServiceStub(chassis.peer(service)).TrimJournal(request, timeout=TRIM_PATIENCE)
    return bool(reply.more)
