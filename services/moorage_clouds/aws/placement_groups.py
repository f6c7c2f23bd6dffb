"""Cluster placement groups. A group's name is its id here, since that is what EC2 deletes it by."""

from collections.abc import Mapping

from moorage_clouds.aws.failures import ignoring
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, specifications, token_of, where
from moorage_clouds.contract import Kind, Thing


class PlacementGroups:
    def __init__(self, session: Session, tags: Tags) -> None:
        self._session = session
        self._tags = tags

    def ensure(self, region: str, token: str, wanted_tags: Mapping[str, str]) -> str:
        name = f"moorage-{token}"
        tags = specifications(self._tags.for_new(name, token, wanted_tags), "placement-group")
        with ignoring("InvalidPlacementGroup.Duplicate"):
            self._session.ec2(region).create_placement_group(GroupName=name, Strategy="cluster", TagSpecifications=tags)
        return name

    def things(self, region: str, token: str) -> list[Thing]:
        groups = self._session.ec2(region).describe_placement_groups(Filters=self._tags.filters(token))
        return [
            Thing(Kind.PLACEMENT_GROUP, region, group["GroupName"], token_of(group))
            for group in groups["PlacementGroups"]
            if group["State"] != "deleted"
        ]

    def remove(self, region: str, name: str) -> None:
        ec2 = self._session.ec2(region)
        for group in ec2.describe_placement_groups(Filters=[where("group-name", name)])["PlacementGroups"]:
            self._tags.insist(group, f"placement group {name}")
            with ignoring("InvalidPlacementGroup.Unknown"):
                ec2.delete_placement_group(GroupName=name)
