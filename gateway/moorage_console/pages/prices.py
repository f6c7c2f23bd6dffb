"""What GPUs cost to rent."""

from typing import Any

import grpc
from aiohttp import web

from moorage.api.offers.v1 import offers_pb2 as pb
from moorage.api.offers.v1.offers_pb2_grpc import OfferServiceStub
from moorage.config import to_parts
from moorage.config.model import check_unfiled
from moorage.config.runs import Task
from moorage.errors import InvalidArgument
from moorage_console.visit import Visit, explained, page

PAGE_SIZE = 50
GROUPINGS = {
    "gpu": (),
    "backend": (pb.GROUP_BY_BACKEND,),
    "region": (pb.GROUP_BY_BACKEND, pb.GROUP_BY_REGION),
    "offers": (),
}
_LABELS = {"resources": "GPU", "backends": "Backend", "regions": "Region", "max_price": "Max price"}


async def prices(visit: Visit) -> web.Response:
    grouping, offers = visit.choice("by", GROUPINGS, "gpu"), OfferServiceStub(visit.api.channel)
    found: pb.ListOffersResponse | pb.ListGpusResponse | None = None
    splits = [*GROUPINGS[grouping], *[pb.GROUP_BY_COUNT] * bool(visit.text("count"))]
    terms: dict[str, Any] = {"project": visit.project, "page_size": PAGE_SIZE, "page_token": visit.text("page")}
    try:
        if grouping == "offers":
            found = await offers.ListOffers(pb.ListOffersRequest(filter=_filter(visit), **terms))
        else:
            found = await offers.ListGpus(pb.ListGpusRequest(filter=_filter(visit), group_by=splits, **terms))
    except (InvalidArgument, grpc.RpcError) as failure:
        visit.failure = explained(failure)
        if not isinstance(visit.failure, InvalidArgument):
            raise
    return await visit.show("prices.html", found=found, grouping=grouping)


def _filter(visit: Visit) -> pb.OfferFilter:
    """The fields go through the same grammars as a file's keys."""
    given = {
        "type": "task",
        "resources": {"gpu": visit.text("gpu") or "1.."},
        "backends": visit.text("backend").replace(",", " ").split(),
        "regions": [each.strip() for each in visit.text("region").split(",") if each.strip()],
        "max_price": visit.text("max_price").removeprefix("$"),
        "spot_policy": visit.choice("terms", ("on-demand", "spot")),
    }
    keys = check_unfiled(Task, {key: value for key, value in given.items() if value}, _label)
    return pb.OfferFilter(resources=to_parts.resources_message(keys.resources), venue=to_parts.venue_message(keys))


def _label(key: str) -> str:
    return next((label for start, label in _LABELS.items() if key.startswith(start)), key)


routes = page("prices", prices)
