"""The contract's `Disks`, on EBS."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage_clouds.aws.failures import code_of, ignoring, message_of, translated
from moorage_clouds.aws.instance_types import InstanceTypes
from moorage_clouds.aws.instances import Instances, has_ended
from moorage_clouds.aws.networks import Networks
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, specifications, token_of, where
from moorage_clouds.contract import Disk
from moorage_clouds.errors import Refused, Unsure

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, VolumeAttachmentTypeDef, VolumeTypeDef

_LARGEST = 65_536
_DEVICE_LETTERS = "fghijklmnopqrstuvwxyz"
# A disk ties its runs to its zone, and zones differ in what they offer.
_SAMPLE_TYPES = ("m7i.large", "g5.xlarge", "g6.xlarge", "g6e.xlarge", "p4d.24xlarge", "p5.48xlarge")


class AwsDisks:
    def __init__(self, session: Session, tags: Tags, instances: Instances, networks: Networks) -> None:
        self._session = session
        self._tags = tags
        self._instances = instances
        self._networks = networks
        self._types = InstanceTypes(session)

    @translated()
    def zones(self, region: str) -> list[str]:
        zones = self._networks.of(region).subnets
        return sorted(zones, key=self._types.offerings(region, *_SAMPLE_TYPES).count, reverse=True)

    @translated()
    def create(
        self, region: str, zone: str, size: int, token: str, name: str, tags: Mapping[str, str], claim: ClaimOptions
    ) -> Disk:
        # EC2 does not count another zone as a mismatch.
        if made := self._by_token(region, token):
            return made
        with ignoring("IdempotentParameterMismatch"):
            volume = self._session.ec2(region).create_volume(
                ClientToken=token,
                AvailabilityZone=zone,
                Size=checked_size(size),
                VolumeType="gp3",
                Encrypted=True,
                TagSpecifications=specifications(self._tags.for_new(name, token, tags), "volume"),
            )
            return Disk(volume["VolumeId"], zone, volume["Size"], volume["State"] == "available", token)
        if made := self._by_token(region, token):
            return made
        raise Unsure("an earlier request made the disk, and it is not listed yet")

    @translated()
    def find(self, region: str, disk_id: str) -> Disk | None:
        volume = self._by_id(region, disk_id)
        return self._as_disk(volume) if volume else None

    @translated()
    def owned(self, region: str) -> list[Disk]:
        return [self._as_disk(volume) for volume in self._list(region, *self._tags.filters()) if not _is_root(volume)]

    @translated()
    def attach(self, region: str, disk_id: str, machine_id: str) -> None:
        if self._is_coming(region, disk_id, machine_id):
            return
        instance = self._instances.by_id(region, machine_id)
        if instance is None:
            raise Unsure(f"machine {machine_id} is not listed")
        self._tags.insist(instance, f"machine {machine_id}")
        if has_ended(instance):
            raise Refused(f"machine {machine_id} is gone")
        taken = {re.sub(r"^(/dev/)?(sd|xvd)|\d+$", "", disk["DeviceName"]) for disk in instance["BlockDeviceMappings"]}
        for letter in (letter for letter in _DEVICE_LETTERS if letter not in taken):
            try:
                self._session.ec2(region).attach_volume(
                    VolumeId=disk_id, InstanceId=machine_id, Device=f"/dev/sd{letter}"
                )
            except ClientError as error:
                if _lost_its_device(error):
                    continue
                if code_of(error) != "VolumeInUse" or not self._is_coming(region, disk_id, machine_id):
                    raise
            return
        raise Refused(f"machine {machine_id} has no room for another disk")

    @translated()
    def detach(self, region: str, disk_id: str, machine_id: str, *, force: bool) -> None:
        state = self._state_on(region, disk_id, machine_id)
        if state is None or (state in ("detaching", "busy") and not force):
            return
        try:
            with ignoring("InvalidAttachment.NotFound", "InvalidInstanceID.NotFound", "InvalidVolume.NotFound"):
                self._session.ec2(region).detach_volume(VolumeId=disk_id, InstanceId=machine_id, Force=force)
        except ClientError as error:
            if code_of(error) != "IncorrectState" or self._state_on(region, disk_id, machine_id):
                raise

    @translated()
    def delete(self, region: str, disk_id: str) -> None:
        if volume := self._by_id(region, disk_id):
            self._tags.insist(volume, f"disk {disk_id}")
            if volume["State"] != "deleting":
                with ignoring("InvalidVolume.NotFound"):
                    self._session.ec2(region).delete_volume(VolumeId=disk_id)

    def _list(self, region: str, *filters: FilterTypeDef) -> list[VolumeTypeDef]:
        pages = self._session.ec2(region).get_paginator("describe_volumes").paginate(Filters=filters)
        return [volume for page in pages for volume in page["Volumes"] if volume["State"] != "deleted"]

    def _by_id(self, region: str, disk_id: str) -> VolumeTypeDef | None:
        found = self._list(region, where("volume-id", disk_id))
        return next((volume for volume in found if volume["VolumeId"] == disk_id), None)  # a user's id may hold `*`

    def _by_token(self, region: str, token: str) -> Disk | None:
        return next(map(self._as_disk, self._list(region, *self._tags.filters(token))), None)

    def _state_on(self, region: str, disk_id: str, machine_id: str) -> str | None:
        volume = self._by_id(region, disk_id)
        links = _attachments(volume) if volume else []
        return next((link["State"] for link in links if link.get("InstanceId") == machine_id), None)

    def _is_coming(self, region: str, disk_id: str, machine_id: str) -> bool:
        return self._state_on(region, disk_id, machine_id) in ("attaching", "attached")

    def _as_disk(self, volume: VolumeTypeDef) -> Disk:
        disk_id, link = volume["VolumeId"], next(iter(_attachments(volume)), None)
        device = f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{disk_id.replace('-', '')}"
        return Disk(
            disk_id,
            volume["AvailabilityZone"],
            volume["Size"],
            ready=volume["State"] in ("available", "in-use"),
            token=token_of(volume) if self._tags.owns(volume) else "",
            machine_id=link.get("InstanceId", "") if link else "",
            device=device if link and link["State"] == "attached" else "",
        )


def checked_size(size: int) -> int:
    if not 1 <= size <= _LARGEST:
        raise Refused(f"EBS makes disks of 1 to {_LARGEST:,} GB, not {size:,}")
    return size


def _attachments(volume: VolumeTypeDef) -> list[VolumeAttachmentTypeDef]:
    return [link for link in volume.get("Attachments", ()) if link["State"] != "detached"]


def _is_root(volume: VolumeTypeDef) -> bool:
    """Only a machine's own disk comes from a snapshot. It is not yet attached while the machine is being made."""
    return bool(volume.get("SnapshotId")) or any(link.get("DeleteOnTermination") for link in _attachments(volume))


def _lost_its_device(error: ClientError) -> bool:
    code = code_of(error)
    return code == "InvalidDevice.InUse" or (code == "InvalidParameterValue" and "already in use" in message_of(error))
