"""Finds out whether and where a TPU can be had, and asks for it."""

from contextlib import suppress
from functools import cache

from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError
from google.cloud import tpu_v2

from moorage.api.offers.v1.gcp_pb2 import GcpSettings
from moorage_clouds.contract import Launch, Survey, Wish
from moorage_clouds.errors import Refused
from moorage_clouds.gcp import families, images
from moorage_clouds.gcp.failures import as_final
from moorage_clouds.gcp.firewall import Firewall
from moorage_clouds.gcp.labels import Labels
from moorage_clouds.gcp.networks import Networks
from moorage_clouds.gcp.session import SCOPES, Session, call, look_up
from moorage_clouds.gcp.tpu_api import TpuApi, failure_of

BOOT_DISK = 100


class TpuLauncher:
    def __init__(
        self, session: Session, settings: GcpSettings, labels: Labels, networks: Networks, api: TpuApi
    ) -> None:
        self._settings = settings
        self._labels = labels
        self._networks = networks
        self._api = api
        self._firewall = Firewall(session, settings, labels)
        self._is_sold = cache(self._look_up_type)

    def survey(self, wish: Wish, zones: list[str]) -> Survey:
        name = wish.offer.instance_type
        if wish.reservation:
            raise Refused("a TPU cannot be rented from a reservation")
        if wish.disk > BOOT_DISK:
            raise Refused(f"a TPU's own disk has {BOOT_DISK} GB, not {wish.disk:,}")
        if not (selling := [zone for zone in zones if self._is_sold(zone, name)]):
            raise Refused(f"no zone of {', '.join(zones)} has {name}")
        self._networks.primary(wish.offer.region)
        return Survey(selling, images.USER, BOOT_DISK, groupable=False)

    def ask(self, launch: Launch, name: str) -> None:
        """This API has no request ids, so only the name keeps a token to one node."""
        offer, settings, client = launch.wish.offer, self._settings, self._api.client
        card = self._networks.primary(offer.region)
        node = tpu_v2.Node(
            accelerator_type=offer.instance_type,
            runtime_version=families.tpu_runtime(offer.instance_type),
            network_config=tpu_v2.NetworkConfig(
                network=card.network, subnetwork=card.subnetwork, enable_external_ips=not settings.private_ips
            ),
            scheduling_config=tpu_v2.SchedulingConfig(spot=offer.spot),
            labels=self._labels.for_new(launch.name, launch.token, launch.tags),
            metadata=images.metadata_for(launch.script),
            tags=[self._labels.network_tag],
        )
        if settings.vm_service_account:
            node.service_account = tpu_v2.ServiceAccount(email=settings.vm_service_account, scope=SCOPES)
        self._firewall.open([card])
        operation = call(client.create_node, parent=self._api.parent(launch.zone), node_id=name, node=node).operation
        with suppress(OSError, GoogleAPICallError, GoogleAuthError):  # it was accepted, whatever this call meets
            operation = call(client.get_operation, name=operation.name)
        if failure := failure_of(operation):
            raise as_final(failure)

    def _look_up_type(self, zone: str, instance_type: str) -> bool:
        path = f"{self._api.parent(zone)}/acceleratorTypes/{instance_type}"
        return self._api.serves(zone) and bool(look_up(self._api.client.get_accelerator_type, name=path))
