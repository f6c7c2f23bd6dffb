from moorage.api.offers.v1 import offers_pb2 as pb
from moorage_chassis.rpc.access import Caller
from moorage_offers.scope import check_search
from moorage_offers.searches import Searches


class OfferApi:
    def __init__(self, searches: Searches) -> None:
        self._searches = searches

    async def list_offers(self, request: pb.ListOffersRequest, caller: Caller) -> pb.ListOffersResponse:
        return await self._searches.offers(request, patient=True)

    async def list_gpus(self, request: pb.ListGpusRequest, caller: Caller) -> pb.ListGpusResponse:
        check_search(request.filter, request.group_by)
        catalog, scope, sources = await self._searches.open(request.project, request.filter, patient=True)
        from moorage_offers.grouping import list_gpus  # it comes with numpy

        assert catalog is not None
        response = list_gpus(catalog, request, scope)
        response.sources.extend(sources)
        return response
