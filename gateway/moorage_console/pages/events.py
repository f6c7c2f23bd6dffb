"""Who did what, and every change of status."""

from aiohttp import web

from moorage.api.ledger.v1.events_pb2 import EventFilter, ListEventsRequest
from moorage.api.ledger.v1.events_pb2_grpc import EventServiceStub
from moorage.wire.events import KINDS, WHOLES
from moorage_console.visit import Visit, page

PAGE_SIZE = 50


async def events(visit: Visit) -> web.Response:
    kind, name, user = visit.choice("kind", KINDS), visit.text("name"), visit.text("user")
    wanted = EventFilter(actors=[user] * bool(user))
    if name:  # a run's or a fleet's events include those of its parts
        for each in [kind] if kind else KINDS:
            (wanted.within if each in WHOLES else wanted.targets).append(f"{each}/{name}")
    elif kind:
        wanted.kinds.append(kind)
    request = ListEventsRequest(
        project=visit.project, filter=wanted, page_size=PAGE_SIZE, page_token=visit.text("page")
    )
    found = await EventServiceStub(visit.api.channel).ListEvents(request)
    return await visit.show("events.html", found=found, kinds=KINDS)


routes = page("events", events)
