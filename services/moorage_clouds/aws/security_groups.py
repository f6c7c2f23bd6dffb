"""The one security group that an owner has in each VPC. It costs nothing, and is never removed."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from moorage_clouds.aws.failures import ignoring
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, literally, specifications, where
from moorage_clouds.errors import Unsure

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import IpPermissionTypeDef

_SSH: IpPermissionTypeDef = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}


class SecurityGroups:
    def __init__(self, session: Session, tags: Tags) -> None:
        self._session = session
        self._tags = tags
        self._name = f"moorage-{tags.owner.installation}-{tags.owner.project}"
        self.ensure = cache(self._ensure)

    def _ensure(self, region: str, vpc: str) -> str:
        ec2 = self._session.ec2(region)
        group = self._find(region, vpc) or self._make(region, vpc) or self._find(region, vpc)
        if not group:
            raise Unsure(f"security group {self._name} is too new to be listed")
        members: IpPermissionTypeDef = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}
        # Also for a group that was found, whose maker may have died. One by one, since a duplicate fails a whole call.
        for rule in (_SSH, members):
            with ignoring("InvalidPermission.Duplicate"):
                ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[rule])
        with ignoring("InvalidPermission.Duplicate"):  # EFA's traffic is not IP, so the default rule misses it
            ec2.authorize_security_group_egress(GroupId=group, IpPermissions=[members])
        return group

    def _find(self, region: str, vpc: str) -> str:
        filters = [where("vpc-id", vpc), where("group-name", literally(self._name))]
        for page in self._session.ec2(region).get_paginator("describe_security_groups").paginate(Filters=filters):
            for group in page["SecurityGroups"]:
                self._tags.insist(group, f"security group {self._name}")
                return group["GroupId"]
        return ""

    def _make(self, region: str, vpc: str) -> str:
        with ignoring("InvalidGroup.Duplicate"):
            return self._session.ec2(region).create_security_group(
                GroupName=self._name,
                Description="Machines rented by Moorage",
                VpcId=vpc,
                TagSpecifications=specifications(self._tags.for_new(self._name, "", {}), "security-group"),
            )["GroupId"]
        return ""
