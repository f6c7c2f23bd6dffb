"""What happened, and what it cost."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.ledger.v1.costs_pb2 import CostKey, CostReport, GetCostReportRequest
from moorage.api.ledger.v1.costs_pb2_grpc import CostServiceStub
from moorage.api.ledger.v1.events_pb2 import EventFilter, ListEventsRequest, WatchEventsRequest
from moorage.api.ledger.v1.events_pb2_grpc import EventServiceStub
from moorage.errors import InvalidArgument, MoorageError
from moorage.sdk.connection import GLANCE_TIMEOUT, Connection
from moorage.wire.bounds import MAX_COST_RUNS
from moorage.wire.page_tokens import MAX_PAGE_SIZE
from moorage.wire.times import timestamp

COST_KEYS = ("run", "user", "fleet", "backend", "day")


class Ledger:
    """`Client.ledger`. It learns of a change within about a second."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._events = EventServiceStub(connection.channel)
        self._costs = CostServiceStub(connection.channel)

    def events(
        self, wanted: EventFilter | None = None, *, last: int | None = 100, follow: bool = False
    ) -> Iterator[Event]:
        """The `last` so many, or with None all, oldest first. `follow` then goes on for ever."""
        request = ListEventsRequest(
            project=self._project, filter=wanted, page_size=min(last or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        )
        page = self._connection.call(lambda: self._events.ListEvents(request))
        watch, events = WatchEventsRequest(project=self._project, filter=wanted, cursor=page.cursor), list(page.events)
        while page.next_page_token and (last is None or len(events) < last):
            request.page_token = page.next_page_token
            page = self._connection.call(lambda: self._events.ListEvents(request))
            events += page.events
        yield from reversed(events[:last])
        if not follow:
            return
        listed = {event.id for event in events[:last]}  # a later page may have one that came after the first was read
        for reply in self._connection.stream(lambda: self._events.WatchEvents(watch)):
            yield from (event for event in reply.events if event.id not in listed)
            watch.cursor = reply.cursor

    def costs(
        self,
        group_by: Iterable[str] = (),
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        max_lines: int = 0,
    ) -> CostReport:
        """`group_by` has any of `run`, `user`, `fleet`, `backend` and `day`. Days are in local time."""
        keys = [group_by] if isinstance(group_by, str) else list(group_by)
        if not set(keys) <= set(COST_KEYS):
            raise InvalidArgument(f"Costs can be grouped by {', '.join(COST_KEYS)}.")
        offset = datetime.now().astimezone().utcoffset()
        request = GetCostReportRequest(
            project=self._project,
            group_by=[CostKey.Value(f"COST_KEY_{key.upper()}") for key in keys],
            start_time=timestamp(since),
            end_time=timestamp(until),
            max_lines=max_lines,
            utc_offset_minutes=int(offset.total_seconds()) // 60 if offset else 0,
        )
        return self._connection.call(lambda: self._costs.GetCostReport(request))

    def run_costs(self, run_ids: Sequence[str]) -> dict[str, float]:
        """In dollars, for those that have had a host. It does not wait for a ledger that is down, and is then empty."""
        costs: dict[str, float] = {}
        with suppress(MoorageError):
            for start in range(0, len(run_ids), MAX_COST_RUNS):
                report = self._glance_at(run_ids[start : start + MAX_COST_RUNS])
                costs.update((line.run_id, line.cost) for line in report.lines)
        return costs

    def _glance_at(self, run_ids: Sequence[str]) -> CostReport:
        request = GetCostReportRequest(project=self._project, run_ids=run_ids, group_by=[CostKey.COST_KEY_RUN])
        return self._connection.call_once(lambda: self._costs.GetCostReport(request, timeout=GLANCE_TIMEOUT))
