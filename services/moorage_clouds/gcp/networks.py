"""Chooses the subnetwork of each of a machine's network cards."""

from functools import cache
from typing import NamedTuple

from google.cloud import compute_v1

from moorage.api.offers.v1.gcp_pb2 import GcpSettings
from moorage_clouds.errors import Refused
from moorage_clouds.gcp import families
from moorage_clouds.gcp.names import last_part
from moorage_clouds.gcp.session import Session, listed

# The others are kept for proxies, NATs and the like.
_FOR_MACHINES = ("", "PRIVATE", "PRIVATE_RFC_1918")


class Card(NamedTuple):
    """Paths start with `projects/`."""

    network: str
    subnetwork: str
    is_rdma: bool = False


class Networks:
    def __init__(self, session: Session, settings: GcpSettings) -> None:
        self._session = session
        self._settings = settings
        self._host_project = settings.vpc_project_id or settings.project_id
        self._usable = cache(self._list_usable)
        self.primary = cache(self._choose_primary)

    def cards(self, region: str, instance_type: str) -> list[Card]:
        """The first has the machine's addresses."""
        cards, further = [self.primary(region)], families.further_cards(instance_type)
        cards += [self._in(region, network)[0] for network in self._settings.extra_vpcs[: further.plain]]
        for network in self._settings.roce_vpcs if further.rdma else ():
            if len(rails := self._in(region, network)) < further.rdma:
                raise Refused(
                    f"{instance_type} needs {further.rdma} subnetworks of `{network}` in {region}, not {len(rails)}"
                )
            cards += [rail._replace(is_rdma=True) for rail in rails[: further.rdma]]
        return cards

    def _choose_primary(self, region: str) -> Card:
        settings, network = self._settings, self._settings.vpc_name or "default"
        choices = self._in(region, network)
        if wanted := settings.subnetworks.get(region):
            choices = [card for card in choices if last_part(card.subnetwork) == wanted]
            if not choices:
                raise Refused(f"the network `{network}` has no usable subnetwork `{wanted}` in {region}")
        if settings.private_ips and not settings.no_nat_check:
            routers = self._session.client(compute_v1.RoutersClient)
            found = list(listed(routers.list, project=self._host_project, region=region))
            choices = [card for card in choices if any(_has_nat(router, card) for router in found)]
            if not choices:
                advice = "Add one, or set `nat_check: false` if there is another way out"
                raise Refused(f"no Cloud NAT serves `{wanted or network}` in {region}. {advice}")
        return choices[0]

    def _in(self, region: str, network: str) -> list[Card]:
        """In an order that makes a repeated launch choose the same. Never empty."""
        found = [
            card
            for card in self._usable()
            if last_part(card.network) == network and f"/regions/{region}/" in card.subnetwork
        ]
        if not found:
            raise Refused(f"the network `{network}` of {self._host_project} has no usable subnetwork in {region}")
        return sorted(found)

    def _list_usable(self) -> list[Card]:
        """A shared VPC may grant only some of its subnetworks."""
        found = listed(self._session.client(compute_v1.SubnetworksClient).list_usable, project=self._host_project)
        return [Card(_path(each.network), _path(each.subnetwork)) for each in found if each.purpose in _FOR_MACHINES]


def _has_nat(router: compute_v1.Router, card: Card) -> bool:
    return _path(router.network) == card.network and any(
        nat.source_subnetwork_ip_ranges_to_nat.startswith("ALL_SUBNETWORKS")
        or card.subnetwork in [_path(each.name) for each in nat.subnetworks]
        for nat in router.nats
        if nat.type_ != "PRIVATE"
    )


def _path(link: str) -> str:
    return link[link.find("projects/") :]
