"""The rules that an owner has in each network. They cost nothing, and are never removed."""

from functools import cache

from google.api_core.exceptions import GoogleAPICallError
from google.cloud import compute_v1

from moorage.api.offers.v1.gcp_pb2 import GcpSettings
from moorage_clouds.gcp.failures import is_duplicate
from moorage_clouds.gcp.labels import Labels, digest
from moorage_clouds.gcp.networks import Card
from moorage_clouds.gcp.operations import Operations
from moorage_clouds.gcp.session import Session, call, look_up


class Firewall:
    def __init__(self, session: Session, settings: GcpSettings, labels: Labels) -> None:
        self._session = session
        self._labels = labels
        self._is_shared = settings.vpc_project_id not in ("", settings.project_id)
        self._ensure = cache(self._make_if_missing)

    def open(self, cards: list[Card]) -> None:
        """A shared VPC's rules are its own admins' to make, and an RDMA network takes none."""
        if self._is_shared:
            return
        self._ensure(cards[0].network, "ssh")
        for card in cards:
            if not card.is_rdma:
                self._ensure(card.network, "peers")

    def _make_if_missing(self, network: str, purpose: str) -> None:
        firewalls, project = self._session.client(compute_v1.FirewallsClient), self._session.project
        tag = self._labels.network_tag
        name = f"{tag}-{digest(network)}-{purpose}"
        if look_up(firewalls.get, project=project, firewall=name):
            return
        rule = compute_v1.Firewall(
            name=name, description=self._labels.signature, network=network, direction="INGRESS", target_tags=[tag]
        )
        if purpose == "ssh":
            rule.source_ranges, rule.allowed = ["0.0.0.0/0"], [compute_v1.Allowed(I_p_protocol="tcp", ports=["22"])]
        else:
            rule.source_tags, rule.allowed = [tag], [compute_v1.Allowed(I_p_protocol="all")]
        try:
            Operations(self._session).finish(call(firewalls.insert_unary, project=project, firewall_resource=rule))
        except GoogleAPICallError as error:
            if not is_duplicate(error):
                raise
