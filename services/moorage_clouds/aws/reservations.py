"""Capacity reservations and capacity blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_clouds.aws.failures import ignoring
from moorage_clouds.aws.session import Session
from moorage_clouds.contract import Wish
from moorage_clouds.errors import Refused, SoldOut

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import CapacityReservationTypeDef

_UNKNOWN = ("InvalidCapacityReservationId.NotFound", "InvalidCapacityReservationId.Malformed")


def find(session: Session, region: str, reservation_id: str) -> CapacityReservationTypeDef | None:
    pages = session.ec2(region).get_paginator("describe_capacity_reservations")
    with ignoring(*_UNKNOWN):
        for page in pages.paginate(CapacityReservationIds=[reservation_id]):
            for reservation in page["CapacityReservations"]:
                return reservation
    return None


def of(session: Session, wish: Wish) -> CapacityReservationTypeDef | None:
    """The wish's reservation, if it names one. Refuses one that cannot serve it, but does not look at its room."""
    if not wish.reservation:
        return None
    offer, name = wish.offer, f"reservation {wish.reservation}"
    if offer.spot:
        raise Refused(f"{name} cannot hold spot machines")
    reservation = find(session, offer.region, wish.reservation)
    if reservation is None:
        raise Refused(f"{offer.region} has no {name}")
    if reservation["InstanceType"] != offer.instance_type:
        raise Refused(f"{name} is for {reservation['InstanceType']}, not {offer.instance_type}")
    if reservation["State"] != "active":
        raise Refused(f"{name} is {reservation['State']}, not active")
    return reservation


def check_room(reservation: CapacityReservationTypeDef) -> None:
    if not reservation["AvailableInstanceCount"]:
        raise SoldOut(f"reservation {reservation['CapacityReservationId']} is full")


def is_block(reservation: CapacityReservationTypeDef) -> bool:
    return reservation.get("ReservationType") == "capacity-block"


def placement_group(reservation: CapacityReservationTypeDef) -> str:
    return reservation.get("PlacementGroupArn", "").partition("/")[2]


def fixes_placement(reservation: CapacityReservationTypeDef) -> bool:
    return is_block(reservation) or bool(placement_group(reservation))
