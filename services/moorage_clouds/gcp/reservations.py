"""Reservations, named `NAME`, or `PROJECT/NAME` where another project shares one."""

from google.cloud import compute_v1

from moorage_clouds.contract import Wish
from moorage_clouds.errors import Refused, SoldOut
from moorage_clouds.gcp import names
from moorage_clouds.gcp.session import Session, look_up


def find(session: Session, region: str, text: str) -> list[compute_v1.Reservation]:
    """Each zone may have one of that name. Those with room come first."""
    project, _, name = text.rpartition("/")
    project = project or session.project
    if not (names.PROJECT.fullmatch(project) and names.NAME.fullmatch(name)):
        return []
    get = session.client(compute_v1.ReservationsClient).get
    found = (look_up(get, project=project, zone=zone, reservation=name) for zone in session.zones(region))
    return sorted(filter(None, found), key=lambda reservation: not _has_room(reservation))


def of(session: Session, wish: Wish, zones: list[str]) -> compute_v1.Reservation | None:
    """The wish's reservation, if it names one. Refuses one that cannot serve it, but does not look at its room."""
    if not wish.reservation:
        return None
    offer, name = wish.offer, f"reservation {wish.reservation}"
    if offer.spot:
        raise Refused(f"{name} cannot hold spot machines")
    reservation = next((each for each in find(session, offer.region, wish.reservation) if zone_of(each) in zones), None)
    if reservation is None:
        raise Refused(f"there is no {name} in {', '.join(zones)}")
    if type_of(reservation) != offer.instance_type:
        raise Refused(f"{name} is for {type_of(reservation) or 'TPUs'}, not {offer.instance_type}")
    if reservation.status != "READY":
        raise Refused(f"{name} is {reservation.status.lower()}, not ready")
    return reservation


def zone_of(reservation: compute_v1.Reservation) -> str:
    return names.last_part(reservation.zone)


def type_of(reservation: compute_v1.Reservation) -> str:
    return reservation.specific_reservation.instance_properties.machine_type


def check_room(reservation: compute_v1.Reservation) -> None:
    if not _has_room(reservation):
        raise SoldOut(f"reservation {reservation.name} is full")


def affinity_to(reservation: compute_v1.Reservation, text: str) -> compute_v1.ReservationAffinity:
    """One that is open to every matching VM cannot be asked for by name."""
    if not reservation.specific_reservation_required:
        return compute_v1.ReservationAffinity(consume_reservation_type="ANY_RESERVATION")
    project, _, name = text.rpartition("/")
    return compute_v1.ReservationAffinity(
        consume_reservation_type="SPECIFIC_RESERVATION",
        key="compute.googleapis.com/reservation-name",
        values=[f"projects/{project}/reservations/{name}" if project else name],
    )


def _has_room(reservation: compute_v1.Reservation) -> bool:
    return reservation.specific_reservation.in_use_count < reservation.specific_reservation.count
