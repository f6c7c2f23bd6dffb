"""Finds out whether and where a machine can be had, and asks for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from moorage.api.offers.v1.backends_pb2 import AwsSettings
from moorage_clouds.aws import interfaces, reservations
from moorage_clouds.aws.disks import checked_size
from moorage_clouds.aws.failures import code_of
from moorage_clouds.aws.images import Images
from moorage_clouds.aws.instance_types import InstanceTypes
from moorage_clouds.aws.networks import Networks
from moorage_clouds.aws.placement_groups import PlacementGroups
from moorage_clouds.aws.quotas import Quotas
from moorage_clouds.aws.security_groups import SecurityGroups
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, specifications
from moorage_clouds.contract import Launch, Survey, Wish
from moorage_clouds.errors import Refused

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import CapacityReservationTypeDef, InstanceTypeDef, RunInstancesRequestTypeDef


class Launcher:
    def __init__(self, session: Session, settings: AwsSettings, tags: Tags, networks: Networks) -> None:
        self._session = session
        self._settings = settings
        self._tags = tags
        self._networks = networks
        self._types = InstanceTypes(session)
        self._images = Images(session, settings)
        self._quotas = Quotas(session)
        self._security_groups = SecurityGroups(session, tags)
        self._placement_groups = PlacementGroups(session, tags)

    def survey(self, wish: Wish) -> Survey:
        offer, region = wish.offer, wish.offer.region
        facts = self._types.facts(region, offer.instance_type)
        offered = self._types.offerings(region, facts.name)
        zones = [zone for zone in self._networks.of(region).subnets if zone in offered]
        zones = [zone for zone in zones if not offer.zones or zone in offer.zones]
        groupable = facts.groupable
        if reservation := reservations.of(self._session, wish):
            reservations.check_room(reservation)
            zones = [zone for zone in zones if zone == reservation["AvailabilityZone"]]
            groupable = groupable and not reservations.fixes_placement(reservation)
        else:  # a reservation was counted against the quota when it was made, and a block never is
            self._quotas.check(region, facts, spot=offer.spot)
        if not zones:
            among = [reservation["AvailabilityZone"]] if reservation else offer.zones
            raise Refused(f"no zone of {', '.join(among) or region} has both {facts.name} and a usable subnet")
        image = self._images.choose(region, facts)
        return Survey(zones, image.user, checked_size(max(wish.disk, image.size)), groupable)

    def run(self, launch: Launch) -> InstanceTypeDef:
        request = self._request(launch)
        try:
            return self._session.ec2(launch.wish.offer.region).run_instances(**request)["Instances"][0]
        except ClientError as error:
            if code_of(error) in ("InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound"):
                self._security_groups.ensure.cache_clear()  # someone may have deleted it
            raise

    def _request(self, launch: Launch) -> RunInstancesRequestTypeDef:
        offer, region = launch.wish.offer, launch.wish.offer.region
        facts = self._types.facts(region, offer.instance_type)
        image = self._images.choose(region, facts)
        size = checked_size(max(launch.wish.disk, image.size))
        network = self._networks.of(region)
        if launch.zone not in network.subnets:
            raise Refused(f"{network.vpc} has no usable subnet in {launch.zone}")
        # Its room is for AWS to judge: this launch, sent before, may be what filled it.
        reservation = reservations.of(self._session, launch.wish)
        security_group = self._security_groups.ensure(region, network.vpc)
        tags = self._tags.for_new(launch.name, launch.token, launch.tags)
        request: RunInstancesRequestTypeDef = {
            "ClientToken": launch.token,
            "MinCount": 1,
            "MaxCount": 1,
            "InstanceType": facts.name,  # type: ignore[typeddict-item]
            "ImageId": image.id,
            "UserData": launch.script,
            "BlockDeviceMappings": [
                {
                    "DeviceName": image.root_device,
                    "Ebs": {"VolumeSize": size, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True},
                }
            ],
            "NetworkInterfaces": interfaces.lay_out(
                facts, network.subnets[launch.zone], security_group, public=not self._settings.private_ips
            ),
            # The second hop lets a container on a bridge use the instance profile.
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2},
            "InstanceInitiatedShutdownBehavior": "stop",
            "TagSpecifications": specifications(tags, "instance", "volume", "network-interface"),
        }
        if self._settings.iam_instance_profile:
            request["IamInstanceProfile"] = {"Name": self._settings.iam_instance_profile}
        if offer.spot:
            _make_spot(request, tags)
        if reservation:
            _aim_at(request, reservation)
        if launch.group and not (reservation and reservations.fixes_placement(reservation)):
            group = self._placement_groups.ensure(region, launch.group, launch.tags)
            request["Placement"] = {**request.get("Placement", {}), "GroupName": group}
        return request


def _make_spot(request: RunInstancesRequestTypeDef, tags: dict[str, str]) -> None:
    """Persistent, since a one-time request's machine cannot stop, and would lose its disk by shutting itself down."""
    request["InstanceMarketOptions"] = {
        "MarketType": "spot",
        "SpotOptions": {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"},
    }
    request["TagSpecifications"] = [*request["TagSpecifications"], *specifications(tags, "spot-instances-request")]


def _aim_at(request: RunInstancesRequestTypeDef, reservation: CapacityReservationTypeDef) -> None:
    request["CapacityReservationSpecification"] = {
        "CapacityReservationTarget": {"CapacityReservationId": reservation["CapacityReservationId"]}
    }
    request["Placement"] = {"Tenancy": reservation["Tenancy"]}
    if group := reservations.placement_group(reservation):
        request["Placement"]["GroupName"] = group
    if reservations.is_block(reservation):
        request["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
