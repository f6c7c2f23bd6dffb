"""The tags that say whose a thing is, and which launch it came with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from moorage_clouds.contract import Owner
from moorage_clouds.errors import Refused

if TYPE_CHECKING:
    from types_boto3_ec2.literals import ResourceTypeType
    from types_boto3_ec2.type_defs import FilterTypeDef, TagSpecificationTypeDef

PREFIX = "moorage:"
NAME, INSTALLATION, PROJECT, TOKEN = "Name", f"{PREFIX}installation", f"{PREFIX}project", f"{PREFIX}token"
ROOM = 50 - 4


class Tags:
    def __init__(self, owner: Owner, backend_tags: Mapping[str, str]) -> None:
        self.owner = owner
        self._ownership = {INSTALLATION: owner.installation, PROJECT: owner.project}
        self._backend_tags = dict(backend_tags)

    def for_new(self, name: str, token: str, wanted: Mapping[str, str]) -> dict[str, str]:
        return {**wanted, **self._backend_tags, NAME: name, **self._ownership, **({TOKEN: token} if token else {})}

    def filters(self, token: str = "") -> list[FilterTypeDef]:
        wanted = {**self._ownership, **({TOKEN: token} if token else {})}
        return [where(f"tag:{key}", literally(value)) for key, value in wanted.items()]

    def owns(self, resource: Mapping[str, Any]) -> bool:
        return self._ownership.items() <= tags_of(resource).items()

    def insist(self, resource: Mapping[str, Any], name: str) -> None:
        if not self.owns(resource):
            raise Refused(f"{name} was not made by this installation for project {self.owner.project}")


def tags_of(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", ())}


def token_of(resource: Mapping[str, Any]) -> str:
    return tags_of(resource).get(TOKEN, "")


def specifications(tags: Mapping[str, str], *kinds: ResourceTypeType) -> list[TagSpecificationTypeDef]:
    """Sorted, since AWS takes a repeated request for the same only if it is alike."""
    return [
        {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in sorted(tags.items())]}
        for kind in kinds
    ]


def where(name: str, *values: str) -> FilterTypeDef:
    return {"Name": name, "Values": values}


def literally(value: str) -> str:
    """Filters take `*` and `?` for wildcards."""
    return value.replace("\\", "\\\\").replace("*", "\\*").replace("?", "\\?")
