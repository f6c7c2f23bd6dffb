"""Which fleets could grow for an order, and with which offers."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy.orm import Session

from moorage.api.common.v1.venue_pb2 import Venue
from moorage.api.instances.v1.renting_pb2 import Nodes, OrderSpec, Rental
from moorage.api.instances.v1.spec_pb2 import FleetSpec, Renting
from moorage.api.instances.v1.states_pb2 import FleetStatus
from moorage.api.offers.v1.internal_pb2 import FindOffersRequest
from moorage.api.offers.v1.internal_pb2_grpc import OffersInternalServiceStub
from moorage.api.offers.v1.offers_pb2 import ListOffersRequest, ListOffersResponse, OfferFilter
from moorage.errors import FailedPrecondition
from moorage.wire.renting import Clash, overlap
from moorage_chassis.service import Chassis
from moorage_clouds.access import Clouds
from moorage_clouds.contract import Cloud, Reservation
from moorage_clouds.errors import CloudError, Refused, Unsure
from moorage_instances import store
from moorage_instances.renting import room, terms
from moorage_instances.tables import Fleet, Phase

SEARCH_TIMEOUT = 50


class Silence(Unsure):
    """There is no offer, and a cluster that may have one did not answer."""


@dataclass(frozen=True)
class Choice:
    fleet: Fleet | None
    """None for one that would be made."""
    offers: ListOffersResponse


@dataclass
class Choices:
    possible: list[Choice] = field(default_factory=list)
    """Best first."""
    objections: list[str] = field(default_factory=list)
    empty: ListOffersResponse = field(default_factory=ListOffersResponse)
    """The last search that found nothing."""

    @property
    def refusal(self) -> str:
        return "; ".join(self.objections) or "none of the run's `fleets` rents machines"


def own_fleet_spec(order: OrderSpec) -> FleetSpec:
    nodes = len(terms.groups_by_rank(order))
    return FleetSpec(blocks=1, cluster=nodes > 1, renting=Renting(max=nodes))


def anchor_of(session: Session, fleet: Fleet) -> Rental | None:
    """The machine that a cluster's further ones must stand beside."""
    members = store.members_of(session, fleet) if fleet.spec.cluster else ()
    staying = (each.machine for each in members if each.machine and not each.removal_at)
    return next((machine.rental for machine in staying if machine.phase == Phase.MADE), None)


def venue_of(rental: Rental) -> Venue:
    return Venue(backends=[rental.offer.backend], regions=[rental.offer.region], availability_zones=[rental.zone])


class Quoter:
    def __init__(self, chassis: Chassis, clouds: Clouds) -> None:
        self._db = chassis.db
        self._clouds = clouds
        self._offers = OffersInternalServiceStub(chassis.peer("offers"))

    async def choices(self, order: OrderSpec, size: int, spent: Collection[str] = ()) -> Choices:
        """A run gets a fleet of its own only if none that was declared could ever serve it, so `nodes` is a limit.

        Raises Unsure.
        """
        found = Choices()
        for fleet, anchor, can_serve in await self._db.read(partial(_growable, order=order)):
            if not can_serve and fleet.spec.renting.min:
                found.objections.append(f"the `nodes` of the fleet `{fleet.name}` leave no room for the run")
            elif fleet.id not in spent:
                await self._consider(found, order, fleet, anchor, size)
        if not (found.possible or order.fleets or spent):
            found.objections.clear()
            await self._consider(found, order, None, None, size)
        found.possible.sort(key=lambda choice: (choice.offers.offers[0].availability, choice.offers.offers[0].price))
        return found

    async def offers_for_fleet(self, project: str, spec: FleetSpec, size: int) -> ListOffersResponse:
        renting = Renting(resources=spec.renting.resources, venue=spec.renting.venue)
        filters = terms.filters_for(OrderSpec(groups=[Nodes(count=1)]), FleetSpec(blocks=spec.blocks, renting=renting))
        assert not isinstance(filters, str)  # an order that asks for nothing clashes with nothing
        try:
            return await self.search(project, filters[0], None, size)
        except Clash as clash:
            raise FailedPrecondition(f"Nothing can be rented: {explain(clash)}.") from None
        except CloudError as error:
            raise FailedPrecondition(f"Nothing can be rented: {error}.") from None

    async def search(self, project: str, wanted: OfferFilter, beside: Rental | None, size: int) -> ListOffersResponse:
        """Raises Clash and CloudError."""
        request = ListOffersRequest(project=project, filter=wanted, page_size=size)
        venue = request.filter.venue
        if beside:
            venue.CopyFrom(overlap(venue, venue_of(beside)))
        if venue.reservation:
            venue.CopyFrom(overlap(venue, await self._reserved(project, venue)))
        reply: ListOffersResponse = await self._offers.FindOffers(
            FindOffersRequest(search=request, to_rent=True), timeout=SEARCH_TIMEOUT
        )
        if not reply.offers and (silent := next((each for each in reply.sources if each.silent), None)):
            raise Silence(silent.problem)
        return reply

    async def _consider(
        self, found: Choices, order: OrderSpec, fleet: Fleet | None, anchor: Rental | None, size: int
    ) -> None:
        name = f"the fleet `{fleet.name}`" if fleet else ""
        filters = terms.filters_for(order, fleet.spec if fleet else own_fleet_spec(order))
        if isinstance(filters, str):
            found.objections.append(f"{name} {filters}")
            return
        try:
            searches = [await self.search(order.project, each, anchor, size) for each in filters]
        except Clash as clash:
            found.objections.append(explain(clash))
        except Refused as error:
            found.objections.append(str(error))
        else:
            if (empty := next((each for each in searches if not each.offers), None)) is None:
                found.possible.append(Choice(fleet, searches[0]))
            else:
                found.empty = empty
                found.objections.append(why_none(empty) + f", for {name}" * bool(fleet and empty.ruled_out))

    async def _reserved(self, project: str, venue: Venue) -> Venue:
        """Its type and zone may be far from the cheapest, which the search would otherwise stop at."""

        def locate(cloud: Cloud, region: str) -> Reservation | None:
            return cloud.machines.locate(region, venue.reservation)

        places = [
            (each.spec.type, region) for each in await self._clouds.backends(project) for region in each.spec.regions
        ]
        calls = (self._clouds.call(project, backend, partial(locate, region=region)) for backend, region in places)
        answers = await asyncio.gather(*calls, return_exceptions=True)
        for (backend, _), answer in zip(places, answers, strict=True):
            if isinstance(answer, Reservation):
                region, zone, kind = answer
                return Venue(backends=[backend], regions=[region], availability_zones=[zone], instance_types=[kind])
        raise next(
            (answer for answer in answers if isinstance(answer, BaseException)),
            Refused(f"no backend has the reservation `{venue.reservation}`"),
        )


def explain(clash: Clash) -> str:
    return f"`{clash}` rules out where the cluster or the reservation is"


def why_none(search: ListOffersResponse) -> str:
    if not search.sources:
        return "no backend that may be used has credentials"
    problems = [source.problem for source in search.sources if source.problem]
    if counts := ", ".join(f"{each.count:,} by `{each.constraint}`" for each in search.ruled_out):
        problems.insert(0, f"every offer is ruled out: {counts}")
    return "; ".join(problems) or "there is no offer"


def _growable(session: Session, order: OrderSpec) -> Sequence[tuple[Fleet, Rental | None, bool]]:
    fleets = session.scalars(store.fleets_of(order.project).where(Fleet.status == FleetStatus.active, Fleet.grows))
    named = (
        each for each in fleets if not order.fleets or {each.name, f"{each.project}/{each.name}"} & {*order.fleets}
    )
    return [(fleet, anchor_of(session, fleet), room.can_ever_serve(session, fleet, order)) for fleet in named]
