"""Tells the offers service what providers have answered, so that the next search starts elsewhere."""

from contextlib import suppress

import grpc

from moorage.api.offers.v1.internal_pb2 import MarkAvailabilityRequest
from moorage.api.offers.v1.internal_pb2_grpc import OffersInternalServiceStub
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.wire.renting import is_for_one_job
from moorage_chassis.service import Chassis
from moorage_clouds.errors import CloudError, NoQuota, SoldOut

PATIENCE = 3


class Marks:
    def __init__(self, chassis: Chassis) -> None:
        self._offers = OffersInternalServiceStub(chassis.peer("offers"))

    async def after(self, project: str, offer: Offer, zone: str, error: CloudError | None) -> None:
        """An empty zone stands for the region, and no error for a machine that was had."""
        if is_for_one_job(offer):  # each search asks its cluster anew
            return
        if isinstance(error, NoQuota):
            zone, availability = "", Availability.no_quota
        elif isinstance(error, SoldOut):
            availability = Availability.sold_out
        elif error is None and offer.availability != Availability.available:
            zone, availability = "", Availability.available
        else:
            return
        request = MarkAvailabilityRequest(project=project, backend=offer.backend, region=offer.region, zone=zone)
        request.instance_type, request.spot, request.availability = offer.instance_type, offer.spot, availability
        with suppress(grpc.RpcError):  # a mark only saves a later try
            await self._offers.MarkAvailability(request, timeout=PATIENCE)
