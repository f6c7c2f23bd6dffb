"""How many machines a fleet has or is getting, and where an order fits in."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.renting_pb2 import OrderSpec
from moorage.api.instances.v1.states_pb2 import InstanceStatus, OrderStatus
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.wire.fleet_rules import most_of
from moorage_instances import store
from moorage_instances.renting import terms
from moorage_instances.tables import Fleet, Instance, Machine, Order, Phase


class Census(NamedTuple):
    staying: list[Instance]
    """Without those of an order that is under way."""
    coming: int
    leaving: int
    """They may still bill, so they count towards the most that it may have."""

    @property
    def size(self) -> int:
        return len(self.staying) + self.coming

    @property
    def idle(self) -> list[Instance]:
        """Without those that are kept for an order."""
        return [each for each in self.staying if each.status == InstanceStatus.idle and not each.order_id]


def census_of(session: Session, fleet: Fleet) -> Census:
    under_way = select(Order.id, Order.to_rent).where(Order.fleet_id == fleet.id, Order.status == OrderStatus.renting)
    coming = dict(session.execute(under_way).all())
    members = [
        each
        for each in store.members_of(session, fleet)
        if each.machine and each.machine.rented_by not in coming and each.machine.phase != Phase.GONE
    ]
    staying = [each for each in members if not each.removal_at]
    return Census(staying, sum(coming.values()), len(members) - len(staying))


def held_back(session: Session, fleet: Fleet) -> Sequence[Order]:
    """Its own orders that wait for a limit. They take none of its room meanwhile."""
    return session.scalars(select(Order).where(Order.fleet_id == fleet.id, Order.status == OrderStatus.waiting)).all()


def least_of(fleet: Fleet) -> int:
    return max(fleet.spec.renting.min, fleet.goal)


def surplus(fleet: Fleet, census: Census) -> int:
    """How many may leave."""
    return max(0, len(census.staying) - least_of(fleet))


def room_in(fleet: Fleet, census: Census) -> int:
    return most_of(fleet.spec.renting) - census.size - census.leaving


def seats_for(session: Session, fleet: Fleet, order: OrderSpec) -> Sequence[str] | None:
    """For each rank a spare, or nothing where one is to be rented. None if the fleet has no room."""
    census = census_of(session, fleet)
    idle = {each.id for each in census.idle}
    spares = sorted(
        (spare for spare in order.on_hand.spares if spare.instance_id in idle), key=lambda spare: len(spare.groups)
    )
    seats = []
    for group in terms.groups_by_rank(order):
        spare = next((each for each in spares if group in each.groups), None)
        spares = [each for each in spares if each is not spare]
        seats.append(spare.instance_id if spare else "")
    return seats if seats.count("") <= room_in(fleet, census) else None


def busy_in_clusters(session: Session, project: str) -> dict[str, str]:
    """The machines whose job's end will leave room for another's, each with its backend and region."""
    busy = store.LIVE.join(Machine).where(Instance.project == project, Instance.holdings.any())
    return {each.id: cluster_of(each.rented.rental.offer) for each in session.scalars(busy) if each.rented.is_bespoke}


def cluster_of(offer: Offer) -> str:
    return f"{offer.backend} {offer.region}"


def can_ever_serve(session: Session, fleet: Fleet, order: OrderSpec) -> bool:
    """Machines up to its `min` never leave, even if they are of no use to the run."""
    renting, fitting = fleet.spec.renting, order.on_hand.fitting.get(fleet.name, 0)
    useless = max(0, min(renting.min, len(census_of(session, fleet).staying)) - fitting)
    return len(terms.groups_by_rank(order)) <= most_of(renting) - useless


def in_the_way(session: Session, fleet: Fleet, order: OrderSpec) -> list[Instance]:
    """Idle machines of a full fleet that the run cannot use, and would otherwise have to wait out."""
    census = census_of(session, fleet)
    fitting, spares = order.on_hand.fitting.get(fleet.name, 0), {spare.instance_id for spare in order.on_hand.spares}
    lacking = len(terms.groups_by_rank(order)) - fitting - room_in(fleet, census) - census.leaving
    return [each for each in census.idle if each.id not in spares][: max(0, min(lacking, surplus(fleet, census)))]
