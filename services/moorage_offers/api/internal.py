from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.offers.v1 import backends_pb2
from moorage.api.offers.v1 import internal_pb2 as pb
from moorage.api.offers.v1.offers_pb2 import ListOffersResponse
from moorage_chassis.db.watch import watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_offers import backends, store, topics
from moorage_offers.checks import Checker
from moorage_offers.mirror import Mirror
from moorage_offers.searches import Searches
from moorage_offers.tables import Backend


class InternalApi:
    def __init__(self, chassis: Chassis, mirror: Mirror, searches: Searches, checker: Checker) -> None:
        self._db = chassis.db
        self._vault = chassis.vault
        self._mirror = mirror
        self._searches = searches
        self._checker = checker

    async def find_offers(self, request: pb.FindOffersRequest, caller: Caller) -> ListOffersResponse:
        if not request.to_rent:
            return await self._searches.offers(request.search, patient=False)
        await self._checker.await_checks(request.search.project)
        return await self._searches.offers_to_rent(request.search)

    async def mark_availability(self, request: pb.MarkAvailabilityRequest, caller: Caller) -> Empty:
        await self._db.write(lambda tx: store.mark(tx, request))
        await self._mirror.load()  # the caller's next search must not get the same offer
        return Empty()

    async def watch_backends(
        self, request: pb.WatchBackendsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchBackendsResponse]:
        def read(session: Session, after: int | None) -> list[backends_pb2.Backend]:
            changed = select(Backend).where(Backend.revision > (after or 0))
            return [backends.message_of(row) for row in session.scalars(changed)]

        async for items, position in watch(self._db, topics.BACKENDS, request.cursor, read):
            yield pb.WatchBackendsResponse(items=items, position=position)

    async def find_access(self, request: pb.FindAccessRequest, caller: Caller) -> pb.FindAccessResponse:
        def rows() -> list[Backend]:
            own = (row for row in self._mirror.state.backends if request.project in ("", row.project))
            return [row for row in own if request.type in ("", row.type)]

        if any(row.sealed_unchecked and (row.checked_at is None or not row.sealed) for row in rows()):
            await self._checker.await_checks(rows()[0].project)
        return pb.FindAccessResponse(backends=[backends.access_to(row, self._vault) for row in rows() if row.sealed])

    async def place_hold(self, request: pb.PlaceHoldRequest, caller: Caller) -> Empty:
        await self._checker.await_checks(request.project)
        await self._db.write(lambda tx: backends.place_hold(tx, request))
        return Empty()

    async def lift_hold(self, request: pb.LiftHoldRequest, caller: Caller) -> Empty:
        await self._db.write(lambda tx: backends.lift_hold(tx, request))
        return Empty()
