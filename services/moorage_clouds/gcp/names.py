"""What things are called on GCP, and the ids of machines."""

import enum
import re
import uuid
from typing import NamedTuple, Self

from moorage_clouds.errors import Refused

# Only text of these forms goes into a URL or a filter.
NAME = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")
PROJECT = re.compile(r"([a-z0-9][a-z0-9.-]{0,61}[a-z]:)?[a-z][a-z0-9-]{4,28}[a-z0-9]")
REGION = re.compile(r"[a-z]+-[a-z]+[0-9]+")


class Api(enum.StrEnum):
    VM = "vm"
    TPU = "tpu"


class MachineId(NamedTuple):
    """A VM and a TPU can have one name, so the id says which it was made as."""

    api: Api
    zone: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(rf"(vm|tpu)/(?P<zone>{NAME.pattern})/(?P<name>{NAME.pattern})", text)):
            raise Refused(f"{text[:100]!r} is not the id of a machine on GCP")
        return cls(Api(match[1]), match["zone"], match["name"])

    def __str__(self) -> str:
        return f"{self.api}/{self.zone}/{self.name}"


def name_for(token: str) -> str:
    """A zone has one thing of each name, so a token makes no second even when its request id is forgotten."""
    if not NAME.fullmatch(name := f"moorage-{token}"):
        raise Refused(f"{token[:100]!r} is not a token")
    return name


def request_id(token: str, place: str) -> str:
    """Each zone gets its own, or one's refusal could be repeated for the next."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{place}/{token}"))


def last_part(link: str) -> str:
    return link.rpartition("/")[2]
