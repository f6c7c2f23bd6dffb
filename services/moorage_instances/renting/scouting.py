"""Finds the next place that is worth a try for an order: offers cheapest first, and zone by zone."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from moorage.api.instances.v1.renting_pb2 import Rental
from moorage.api.instances.v1.workload_pb2 import Workload
from moorage.api.offers.v1.offers_pb2 import Offer, OfferFilter
from moorage.wire.page_tokens import MAX_PAGE_SIZE
from moorage.wire.renting import Clash, is_for_one_job
from moorage_clouds.access import Clouds
from moorage_clouds.contract import Cloud, Survey, Wish
from moorage_clouds.errors import CloudError, Denied, Refused, Unsure
from moorage_instances.renting import terms
from moorage_instances.renting.headroom import Headroom, Lack, Load
from moorage_instances.renting.marks import Marks
from moorage_instances.renting.quotes import Quoter, explain, why_none
from moorage_instances.tables import Fleet, Order

# A survey makes nothing, so a region that does not answer it can be passed over.
SURVEY_PATIENCE = timedelta(seconds=20)


@dataclass(frozen=True)
class Dead:
    """An offer that is not worth asking for."""

    offer: Offer
    failure: str
    closed: str


def key_of(offer: Offer, *zone: str) -> str:
    """One type may be sold with several sets of GPUs."""
    machine = offer.instance_type + f"+{offer.gpu.count}x{offer.gpu.name}" * bool(offer.gpu.count)
    return "/".join([offer.backend, offer.region, machine, "spot" if offer.spot else "on-demand", *zone])


def region_key(offer: Offer) -> str:
    return f"{offer.backend}/{offer.region}"


def describe(offer: Offer, zone: str = "") -> str:
    return f"{'spot ' * offer.spot}{offer.instance_type} in {offer.backend} {zone or offer.region}"


def still_open(order: Order, offers: Sequence[Offer]) -> list[Offer]:
    closed = set(order.trail.closed)
    return [offer for offer in offers if not {region_key(offer), key_of(offer)} & closed]


class Scout:
    def __init__(
        self, quoter: Quoter, clouds: Clouds, marks: Marks, max_offers: int, now: Callable[[], datetime]
    ) -> None:
        self._now = now
        self._quoter = quoter
        self._clouds = clouds
        self._marks = marks
        self._max_offers = max_offers

    async def next_place(
        self, order: Order, fleet: Fleet, anchor: Rental | None, group: str, headroom: Headroom
    ) -> list[Rental] | Dead | Lack | str:
        """A rental for each rank that lacks a machine, or else why nothing is left to try. Raises Unsure.

        `group` is the token of the placement group that they join if they can.
        """
        filters, groups = terms.filters_for(order.spec, fleet.spec), terms.groups_by_rank(order.spec)
        if isinstance(filters, str):
            return f"the fleet `{fleet.name}` {filters}"
        ranks = [rank for rank, instance_id in enumerate(order.trail.instance_ids) if not instance_id]
        by_group: dict[int, Rental] = {}
        for index, count in Counter(groups[rank] for rank in ranks).items():
            chosen = Load.of(by_group[groups[rank]].offer for rank in ranks if groups[rank] in by_group)
            sift = partial(headroom.sift, count=count, beside=chosen, has_tried=bool(order.trail.offers))
            first = next(iter(by_group.values()), None)
            workload = partial(terms.workload_for, order.spec, fleet.spec, groups.index(index))
            size = MAX_PAGE_SIZE if order.trail.closed or headroom.is_limited else 1
            found = await self._for_group(
                order, filters[index], first or anchor, group, workload, sift, size, is_first=first is None
            )
            if isinstance(found, str) and first:
                failure = f"no machine for group {index} beside {describe(first.offer, first.zone)}"
                return Dead(first.offer, failure, key_of(first.offer, first.zone))
            if not isinstance(found, Rental):
                return found
            by_group[index] = found
        return [_for_rank(by_group[groups[rank]], rank, order, fleet) for rank in ranks]

    async def _for_group(
        self,
        order: Order,
        wanted: OfferFilter,
        beside: Rental | None,
        group: str,
        workload_on: Callable[[Offer], Workload],
        sift: Callable[[Sequence[Offer]], tuple[list[Offer], Lack | None]],
        size: int,
        *,
        is_first: bool,
    ) -> Rental | Dead | Lack | str:
        closed, tried = set(order.trail.closed), order.trail.offers
        try:
            search = await self._quoter.search(order.project, wanted, beside, size)
        except Clash as clash:
            return explain(clash)
        except Refused as error:
            return str(error)
        left = still_open(order, search.offers)
        if len(tried) >= self._max_offers:
            left = [offer for offer in left if key_of(offer) in tried or not is_first]
        fitting, lack = sift(left)
        for offer in fitting:
            wish = Wish(offer, math.ceil(wanted.resources.disk.min), wanted.venue.reservation)
            wish = replace(wish, workload=workload_on(offer)) if is_for_one_job(offer) else wish
            try:
                survey = await self._clouds.call(order.project, offer.backend, partial(_survey, wish=wish))
            except CloudError as error:
                if isinstance(error, Unsure) and self._now() - order.moved_at < SURVEY_PATIENCE:
                    raise
                await self._marks.after(order.project, offer, "", error)
                whole = region_key(offer) if isinstance(error, Denied | Unsure) else key_of(offer)
                return Dead(offer, f"cannot have {describe(offer)}: {error}", whole)
            if zones := [zone for zone in survey.zones if key_of(offer, zone) not in closed]:
                rental = Rental(offer=offer, zone=zones[0], disk=survey.disk, user=survey.user)
                rental.reservation, rental.last_zone = wish.reservation, len(zones) == 1 and not offer.zones
                rental.group = group if survey.groupable else ""
                return rental
        return why_none(search) if not search.offers else lack or ""


def _survey(cloud: Cloud, wish: Wish) -> Survey:
    return cloud.machines.survey(wish)


def _for_rank(model: Rental, rank: int, order: Order, fleet: Fleet) -> Rental:
    rental = Rental(rank=rank, tags={**fleet.spec.renting.tags, **order.spec.tags})
    rental.MergeFrom(model)
    if is_for_one_job(rental.offer):
        rental.workload.CopyFrom(terms.workload_for(order.spec, fleet.spec, rank, rental.offer))
    if not order.for_fleet:
        rental.idle_duration.CopyFrom(order.spec.idle_duration)
        rental.idle_duration.SetInParent()
    return rental
