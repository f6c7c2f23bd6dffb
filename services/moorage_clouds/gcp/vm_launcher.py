"""Finds out whether and where a VM can be had, and asks for it."""

from functools import cache

from google.cloud import compute_v1

from moorage.api.offers.v1.gcp_pb2 import GcpSettings
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.contract import Launch, Survey, Wish
from moorage_clouds.errors import Refused
from moorage_clouds.gcp import families, images, names, quotas, reservations
from moorage_clouds.gcp.failures import as_final
from moorage_clouds.gcp.firewall import Firewall
from moorage_clouds.gcp.labels import Labels
from moorage_clouds.gcp.networks import Card, Networks
from moorage_clouds.gcp.operations import Operations, failure_of
from moorage_clouds.gcp.placement_policies import PlacementPolicies
from moorage_clouds.gcp.session import SCOPES, Session, call, look_up

LARGEST_DISK = 65_536
# Without it the machine starts to shut down with the notice, and its jobs get no time of their own.
NOTICE_SECONDS = 120


class VmLauncher:
    def __init__(self, session: Session, settings: GcpSettings, labels: Labels, networks: Networks) -> None:
        self._session = session
        self._settings = settings
        self._labels = labels
        self._networks = networks
        self._firewall = Firewall(session, settings, labels)
        self._images = images.Images(session)
        self._policies = PlacementPolicies(session, labels)
        self._is_sold = cache(self._look_up_type)

    def survey(self, wish: Wish, zones: list[str]) -> Survey:
        offer, name = wish.offer, wish.offer.instance_type
        if reservation := reservations.of(self._session, wish, zones):
            reservations.check_room(reservation)  # it was counted against the quota when it was made
            zones = [reservations.zone_of(reservation)]
        elif families.is_never_on_demand(name) and not offer.spot:
            raise Refused(f"{name} is sold only as spot, or through a reservation")
        else:
            quotas.check(self._session.region(offer.region), offer)
        if not (selling := [zone for zone in zones if self._is_sold(zone, name, _added_gpu(offer))]):
            raise Refused(f"no zone of {', '.join(zones)} has {name}")
        self._networks.cards(offer.region, name)
        return Survey(selling, images.USER, self._disk_size(wish), families.is_groupable(name) and not reservation)

    def ask(self, launch: Launch, name: str) -> None:
        """It waits a little for the outcome, since that is where a zone says that it is sold out."""
        cards = self._networks.cards(launch.wish.offer.region, launch.wish.offer.instance_type)
        instance = self._instance(launch, name, cards)
        self._firewall.open(cards)
        operation = call(
            self._session.client(compute_v1.InstancesClient).insert_unary,
            project=self._session.project,
            zone=launch.zone,
            instance_resource=instance,
            request_id=names.request_id(launch.token, launch.zone),
        )
        if failure := failure_of(Operations(self._session).outcome(operation)):
            raise as_final(failure)

    def _instance(self, launch: Launch, name: str, cards: list[Card]) -> compute_v1.Instance:
        offer, zone = launch.wish.offer, launch.zone
        labels = self._labels.for_new(launch.name, launch.token, launch.tags)
        metadata = [compute_v1.Items(key=key, value=value) for key, value in images.metadata_for(launch.script).items()]
        instance = compute_v1.Instance(
            name=name,
            machine_type=f"zones/{zone}/machineTypes/{offer.instance_type}",
            labels=labels,
            tags=compute_v1.Tags(items=[self._labels.network_tag]),
            metadata=compute_v1.Metadata(items=metadata),
            disks=[self._boot_disk(launch, labels)],
            network_interfaces=[self._interface(offer, card, is_first=card is cards[0]) for card in cards],
            scheduling=_scheduling(launch),
        )
        if gpu := _added_gpu(offer):
            kind = f"zones/{zone}/acceleratorTypes/{gpu}"
            instance.guest_accelerators = [
                compute_v1.AcceleratorConfig(accelerator_type=kind, accelerator_count=offer.gpu.count)
            ]
        if account := self._settings.vm_service_account:
            instance.service_accounts = [compute_v1.ServiceAccount(email=account, scopes=SCOPES)]
        # Its room is for GCP to judge: this launch, sent before, may be what filled it.
        if reservation := reservations.of(self._session, launch.wish, [zone]):
            _aim_at(instance, reservation, launch.wish.reservation)
        elif launch.group:
            instance.resource_policies = [self._policies.ensure(offer.region, launch.group)]
        if instance.resource_policies:
            instance.scheduling.on_host_maintenance, instance.scheduling.automatic_restart = "TERMINATE", False
        return instance

    def _boot_disk(self, launch: Launch, labels: dict[str, str]) -> compute_v1.AttachedDisk:
        offer = launch.wish.offer
        kind = "hyperdisk-balanced" if families.has_only_hyperdisks(offer.instance_type) else "pd-balanced"
        content = compute_v1.AttachedDiskInitializeParams(
            source_image=self._images.choose(has_gpus=bool(offer.gpu.count)).self_link,
            disk_size_gb=self._disk_size(launch.wish),
            disk_type=f"zones/{launch.zone}/diskTypes/{kind}",
            labels=labels,
        )
        return compute_v1.AttachedDisk(boot=True, auto_delete=True, initialize_params=content)

    def _disk_size(self, wish: Wish) -> int:
        return checked_size(max(wish.disk, self._images.choose(has_gpus=bool(wish.offer.gpu.count)).disk_size_gb))

    def _interface(self, offer: Offer, card: Card, *, is_first: bool) -> compute_v1.NetworkInterface:
        interface = compute_v1.NetworkInterface(network=card.network, subnetwork=card.subnetwork)
        if families.needs_gvnic(offer.instance_type):
            interface.nic_type = "MRDMA" if card.is_rdma else "GVNIC"
        if is_first and not self._settings.private_ips:
            interface.access_configs = [compute_v1.AccessConfig(name="External NAT", type_="ONE_TO_ONE_NAT")]
        return interface

    def _look_up_type(self, zone: str, instance_type: str, added_gpu: str) -> bool:
        client, where = self._session.client, {"project": self._session.project, "zone": zone}
        if not look_up(client(compute_v1.MachineTypesClient).get, machine_type=instance_type, **where):
            return False
        gpus = client(compute_v1.AcceleratorTypesClient)
        return not added_gpu or bool(look_up(gpus.get, accelerator_type=added_gpu, **where))


def checked_size(size: int) -> int:
    if size > LARGEST_DISK:
        raise Refused(f"GCP makes disks of up to {LARGEST_DISK:,} GB, not {size:,}")
    return size


def _added_gpu(offer: Offer) -> str:
    return families.ADDED_GPUS.get(offer.gpu.name, "") if families.family_of(offer.instance_type) == "n1" else ""


def _scheduling(launch: Launch) -> compute_v1.Scheduling:
    offer = launch.wish.offer
    if not offer.spot:
        maintenance = "MIGRATE" if families.can_migrate(offer.instance_type) else "TERMINATE"
        return compute_v1.Scheduling(on_host_maintenance=maintenance)
    return compute_v1.Scheduling(
        provisioning_model="SPOT",
        instance_termination_action="STOP",
        preemption_notice_duration=compute_v1.Duration(seconds=NOTICE_SECONDS),
        on_host_maintenance="TERMINATE",
        automatic_restart=False,
    )


def _aim_at(instance: compute_v1.Instance, reservation: compute_v1.Reservation, text: str) -> None:
    instance.reservation_affinity = reservations.affinity_to(reservation, text)
    instance.resource_policies = sorted(reservation.resource_policies.values())
    if reservation.deployment_type == "DENSE":
        instance.scheduling.provisioning_model = "RESERVATION_BOUND"
        instance.scheduling.instance_termination_action = "STOP"
