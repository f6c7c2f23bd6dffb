"""What a project brings to a search."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.api.offers.v1.offers_pb2 import Capability, GroupBy, Offer, OfferFilter
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.errors import InvalidArgument, Violation
from moorage.wire.spec_rules import violations_of_search


class Mark(NamedTuple):
    """Names are in lower case. An empty zone stands for the region."""

    backend: str
    region: str
    zone: str
    instance_type: str
    spot: bool
    availability: Availability.Enum.ValueType


@dataclass(frozen=True)
class Scope:
    backends: Collection[str]
    """Those to search."""
    configured: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The project's own backends, each with its regions if it is limited to some."""
    drivers: Mapping[str, Callable[[Offer], bool]] = field(default_factory=dict)
    """For each backend with working credentials, whether a type of machine can be rented."""
    marks: Sequence[Mark] = ()
    to_rent: bool = False
    """What cannot be rented is ruled out."""


def check_search(wanted: OfferFilter, group_by: Collection[int] = ()) -> None:
    found = [Violation(f"filter.{field}", text) for field, text in violations_of_search(wanted.resources, wanted.venue)]
    if not set(wanted.capabilities) <= set(Capability.values()[1:]):
        found.append(Violation("filter.capabilities", "has an unknown capability"))
    if wanted.HasField("blocks") and wanted.blocks < 1:
        found.append(Violation("filter.blocks", "must be at least 1"))
    if not set(group_by) <= set(GroupBy.values()[1:]):
        found.append(Violation("group_by", "has an unknown grouping"))
    if GroupBy.GROUP_BY_REGION in group_by and GroupBy.GROUP_BY_BACKEND not in group_by:
        found.append(Violation("group_by", "needs backend as well as region, since each backend names its own regions"))
    if found:
        raise InvalidArgument.of(*found)
