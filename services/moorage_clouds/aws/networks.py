"""Chooses a region's VPC, and a subnet in each of its zones."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from moorage.api.offers.v1.backends_pb2 import AwsSettings
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import literally, where
from moorage_clouds.errors import Refused

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import RouteTableTypeDef, SubnetTypeDef


class Network(NamedTuple):
    vpc: str
    subnets: dict[str, str]
    """By zone, in order. Never empty."""


class Networks:
    def __init__(self, session: Session, settings: AwsSettings) -> None:
        self._session = session
        self._settings = settings
        self.of = cache(self._look_up)

    def _look_up(self, region: str) -> Network:
        vpc = self._vpc(region)
        ec2, in_vpc = self._session.ec2(region), [where("vpc-id", vpc)]
        subnet_pages = ec2.get_paginator("describe_subnets").paginate(Filters=in_vpc)
        subnets = [subnet for page in subnet_pages for subnet in page["Subnets"]]
        table_pages = ec2.get_paginator("describe_route_tables").paginate(Filters=in_vpc)
        tables = [table for page in table_pages for table in page["RouteTables"]]
        listed = [subnet for subnet in subnets if subnet["SubnetId"] in self._settings.subnet_ids]
        chosen: dict[str, str] = {}
        for subnet in sorted(listed or subnets, key=_order):
            if self._is_usable(subnet, tables):
                chosen.setdefault(subnet["AvailabilityZone"], subnet["SubnetId"])
        if not chosen:
            way = "a NAT or another private route out" if self._settings.private_ips else "an internet gateway"
            among = " among `subnet_ids`" if listed else ""
            raise Refused(f"{vpc} in {region} has no subnet{among} with free addresses and {way}")
        return Network(vpc, chosen)

    def _vpc(self, region: str) -> str:
        settings = self._settings
        if region in settings.vpc_ids:
            what, wanted = f"VPC {settings.vpc_ids[region]}", where("vpc-id", settings.vpc_ids[region])
        elif settings.vpc_name:
            what, wanted = f"VPC named `{settings.vpc_name}`", where("tag:Name", literally(settings.vpc_name))
        elif settings.no_default_vpcs:
            raise Refused(f"`vpc_ids` names no VPC for {region}, and default VPCs are turned off")
        else:
            what, wanted = "default VPC", where("is-default", "true")
        pages = self._session.ec2(region).get_paginator("describe_vpcs").paginate(Filters=[wanted])
        found = [vpc["VpcId"] for page in pages for vpc in page["Vpcs"]]
        if len(found) != 1:
            raise Refused(f"{region} has {'more than one' if found else 'no'} {what}")
        return found[0]

    def _is_usable(self, subnet: SubnetTypeDef, tables: list[RouteTableTypeDef]) -> bool:
        if subnet["State"] != "available" or subnet.get("OutpostArn") or not subnet.get("AvailableIpAddressCount"):
            return False
        table = _table_of(subnet["SubnetId"], tables)
        return any(
            route.get("GatewayId", "").startswith("igw-") != self._settings.private_ips
            for route in (table["Routes"] if table else ())
            if route.get("DestinationCidrBlock") == "0.0.0.0/0" and route.get("State") != "blackhole"
        )


def _table_of(subnet_id: str, tables: list[RouteTableTypeDef]) -> RouteTableTypeDef | None:
    links = [(link, table) for table in tables for link in table["Associations"]]
    own = (table for link, table in links if link.get("SubnetId") == subnet_id)
    return next(own, None) or next((table for link, table in links if link.get("Main")), None)


def _order(subnet: SubnetTypeDef) -> tuple[int, str, str]:
    """Local Zones have longer names, and go last. The id makes a repeated launch choose the same subnet."""
    return len(subnet["AvailabilityZone"]), subnet["AvailabilityZone"], subnet["SubnetId"]
