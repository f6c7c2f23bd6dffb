"""The handlers that read events and costs."""

from collections.abc import AsyncIterator
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.ledger.v1 import events_pb2 as pb
from moorage.api.ledger.v1.costs_pb2 import CostKey, CostReport, GetCostReportRequest
from moorage.errors import InvalidArgument, Violation
from moorage.wire.bounds import MAX_COST_RUNS
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.watch import is_resumable, present_cursor, watch_log
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.requests import check_span
from moorage_chassis.service import Chassis
from moorage_ledger import history, spend
from moorage_ledger.tables import History

MAX_OFFSET = 24 * 60


class EventApi:
    def __init__(self, chassis: Chassis) -> None:
        self._db = chassis.db

    async def list_events(self, request: pb.ListEventsRequest, caller: Caller) -> pb.ListEventsResponse:
        query = select(History).where(*history.matching(request.project, request.filter, admin=caller.admin))

        def read(session: Session) -> pb.ListEventsResponse:
            rows, token = read_page(session, query, History.id, request, reverse=True)
            events = (row.event for row in rows)
            return pb.ListEventsResponse(events=events, next_page_token=token, cursor=present_cursor(session))

        return await self._db.read(read)

    async def watch_events(
        self, request: pb.WatchEventsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchEventsResponse]:
        conditions = history.matching(request.project, request.filter, admin=caller.admin)
        cursor = request.cursor or await self._db.read(present_cursor)
        if not await self._db.read(partial(is_resumable, cursor=cursor)):
            raise InvalidArgument.of(Violation("cursor", "is not one that this ledger gave out"))
        query = select(History.event).where(*conditions)
        async for rows, position in watch_log(self._db, history.TOPIC, cursor, query, History.revision):
            events = sorted((row.event for row in rows), key=lambda event: event.id)
            yield pb.WatchEventsResponse(events=events, cursor=position.cursor)


class CostApi:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis

    async def get_cost_report(self, request: GetCostReportRequest, caller: Caller) -> CostReport:
        check_span(request)
        for field, is_bad, phrase in (
            ("group_by", not set(request.group_by) <= set(CostKey.values()[1:]), "has an unknown key"),
            ("run_ids", len(request.run_ids) > MAX_COST_RUNS, f"may have at most {MAX_COST_RUNS:,} entries"),
            ("max_lines", request.max_lines < 0, "must not be negative"),
            ("utc_offset_minutes", abs(request.utc_offset_minutes) > MAX_OFFSET, "must be within a day"),
        ):
            if is_bad:
                raise InvalidArgument.of(Violation(field, phrase))
        return await self._chassis.db.read(lambda session: spend.report(session, request, self._chassis.world.now()))
