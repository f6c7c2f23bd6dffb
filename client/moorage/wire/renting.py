"""The terms of renting, as jobs and instances both judge them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar

from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.common.v1.resources_pb2 import Resources
from moorage.api.common.v1.venue_pb2 import SpotPolicy, Venue
from moorage.api.instances.v1.renting_pb2 import Needs, Rental
from moorage.api.instances.v1.spec_pb2 import HostRules
from moorage.api.offers.v1.offers_pb2 import Capability, Offer, OfferFilter
from moorage.wire.backends import backend_named
from moorage.wire.messages import copy_of

Terms = TypeVar("Terms", Resources, Venue)

LEAST_CPUS = 2
LEAST_MEMORY = 8
LEAST_DISK = 100
MAX_TAGS = 50
NEVER = timedelta.max

_TAG_KEY = re.compile(r"[A-Za-z0-9_-]{1,60}")
_TAG_VALUE = re.compile(r"[A-Za-z0-9 .:/=_+@-]{0,256}")


class Clash(Exception):
    """Names the key on which two sets of terms have nothing in common."""


def overlap(first: Terms, second: Terms) -> Terms:
    """What both allow. Raises Clash."""
    both = copy_of(first)
    _narrow(both, second, "")
    return both


def _narrow(terms: Any, other: Any, path: str) -> None:
    if path == "gpu." and any(gpu.ByteSize() and not gpu.HasField("count") for gpu in (terms, other)):
        terms.count.min = max(terms.count.min, 1)  # as an absent count means
    for field, theirs in other.ListFields():
        name, ours = field.name, getattr(terms, field.name)
        if field.is_repeated:
            common = [each for each in theirs if not ours or backend_named(each) in map(backend_named, ours)]
            if not common:
                raise Clash(path + name)
            ours[:] = common
        elif name == "compute_capability":
            ours.CopyFrom(max(ours, theirs, key=lambda each: (each.major, each.minor)))
        elif field.message_type:
            ours.SetInParent()
            _narrow(ours, theirs, f"{path}{name}.")
        elif name in ("min", "shm_size"):
            setattr(terms, name, max(ours, theirs))
        elif name in ("max", "max_price"):
            setattr(terms, name, min(ours, theirs) if terms.HasField(name) else theirs)
        elif not ours or ours == SpotPolicy.SPOT_POLICY_AUTO:
            setattr(terms, name, theirs)
        elif theirs not in (ours, SpotPolicy.SPOT_POLICY_AUTO):
            raise Clash(path + name)
    if hasattr(terms, "min") and terms.HasField("max") and terms.min > terms.max:
        raise Clash(path.rstrip("."))


def with_defaults(asked: OfferFilter) -> OfferFilter:
    """What a machine must have to be worth renting, where neither the run nor its fleet says."""
    wanted = copy_of(asked)
    resources, venue = wanted.resources, wanted.venue
    if not resources.disk.HasField("min"):
        resources.disk.min = min(LEAST_DISK, resources.disk.max or LEAST_DISK)
    if not (venue.instance_types or venue.reservation):  # they say which machine is meant
        for bounds, least in ((resources.cpu.count, LEAST_CPUS), (resources.memory, LEAST_MEMORY)):
            if not bounds.ListFields():
                bounds.min = least
        resources.cpu.arch = resources.cpu.arch or "x86"  # which most images are built for
        if not resources.gpu.ListFields():  # or a few refusals would lead from cents to the dearest machines
            resources.gpu.count.max = 0
    if not venue.spot_policy or (venue.reservation and venue.spot_policy == SpotPolicy.SPOT_POLICY_AUTO):
        venue.spot_policy = SpotPolicy.SPOT_POLICY_ON_DEMAND
    return wanted


def is_for_one_job(offer: Offer) -> bool:
    return Capability.CAPABILITY_WHOLE_MACHINES in offer.lacks


def excluding_key(venue: Venue, backend: str, rental: Rental) -> str:
    """A host that is not rented has an empty rental: no region, type, reservation or price, and it is not spot."""
    offer, policy = rental.offer, venue.spot_policy
    values = {"regions": offer.region, "availability_zones": rental.zone, "instance_types": offer.instance_type}
    excluded_by = {
        "backends": venue.backends and backend not in map(backend_named, venue.backends),
        **{
            key: getattr(venue, key) and value.lower() not in map(str.lower, getattr(venue, key))
            for key, value in values.items()
        },
        "reservation": venue.reservation not in ("", rental.reservation),
        "spot_policy": policy == (SpotPolicy.SPOT_POLICY_ON_DEMAND if offer.spot else SpotPolicy.SPOT_POLICY_SPOT),
        "max_price": venue.HasField("max_price") and offer.price > venue.max_price,
    }
    return next((key for key, excluded in excluded_by.items() if excluded), "")


def rule_against(needs: Needs, rules: HostRules) -> str:
    """Continues "a fleet"."""
    problems = {
        "that forbids privileged jobs": needs.privileged and rules.forbid_privileged,
        "that forbids host mounts": needs.host_mounts and rules.forbid_host_mounts,
        f"whose `users` lacks `{needs.user}`": rules.users and needs.user not in rules.users,
        "that chooses each job's user, so the run cannot have `user` or `docker`": rules.users and needs.own_user,
    }
    return next((problem for problem, applies in problems.items() if applies), "")


def span_of(limit: Limit) -> timedelta | None:
    """None where the default applies."""
    return NEVER if limit.off else limit.duration.ToTimedelta() if limit.HasField("duration") else None


def tag_problem(tags: Mapping[str, str]) -> str:
    for key, value in tags.items():
        if not _TAG_KEY.fullmatch(key):
            return f"has the key {key[:70]!r}. A key is up to 60 letters, digits, `_` and `-`"
        if not _TAG_VALUE.fullmatch(value):
            return f"has the value {value[:70]!r}. A value is up to 256 letters, digits, spaces and `.:/=_-+@`"
    return f"may have at most {MAX_TAGS} entries" if len(tags) > MAX_TAGS else ""
