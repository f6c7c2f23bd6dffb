"""Elastic IPs, for the machines that AWS gives no public address."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from moorage_clouds.aws.failures import ignoring
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, specifications, tags_of, token_of, where
from moorage_clouds.contract import Kind, Thing
from moorage_clouds.errors import Unsure

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import AddressTypeDef, InstanceTypeDef


class Addresses:
    def __init__(self, session: Session, tags: Tags) -> None:
        self._session = session
        self._tags = tags
        # AllocateAddress takes no token, and a new address is not listed at once.
        self._lock = threading.Lock()
        self._allocated: dict[str, str] = {}

    def give(self, region: str, token: str, instance: InstanceTypeDef) -> None:
        primary = next(
            interface["NetworkInterfaceId"]
            for interface in instance["NetworkInterfaces"]
            if not interface["Attachment"]["DeviceIndex"] and not interface["Attachment"].get("NetworkCardIndex")
        )
        with self._lock:
            listed = self._list(region, token)
            attached = [address["AllocationId"] for address in listed if address.get("AssociationId")]
            spare = sorted(address["AllocationId"] for address in listed if not address.get("AssociationId"))
            if not attached:
                chosen = spare.pop(0) if spare else self._allocate(region, token, instance)
                self._session.ec2(region).associate_address(AllocationId=chosen, NetworkInterfaceId=primary)
        for allocation in spare:  # from a call whose reply was lost
            self.remove(region, allocation)

    def things(self, region: str, token: str) -> list[Thing]:
        return [
            Thing(Kind.ADDRESS, region, found["AllocationId"], token_of(found)) for found in self._list(region, token)
        ]

    def remove(self, region: str, allocation: str) -> None:
        ec2 = self._session.ec2(region)
        for address in ec2.describe_addresses(Filters=[where("allocation-id", allocation)])["Addresses"]:
            self._tags.insist(address, f"address {allocation}")
            if address.get("AssociationId"):  # in a default VPC, EC2 would take it from its machine
                raise Unsure(f"address {allocation} is still in use")
            with ignoring("InvalidAllocationID.NotFound"):
                ec2.release_address(AllocationId=allocation)

    def _list(self, region: str, token: str) -> list[AddressTypeDef]:
        return self._session.ec2(region).describe_addresses(Filters=self._tags.filters(token))["Addresses"]

    def _allocate(self, region: str, token: str, instance: InstanceTypeDef) -> str:
        if token not in self._allocated:
            tags = {key: value for key, value in tags_of(instance).items() if not key.startswith("aws:")}
            self._allocated[token] = self._session.ec2(region).allocate_address(
                Domain="vpc", TagSpecifications=specifications(tags, "elastic-ip")
            )["AllocationId"]
        return self._allocated[token]
