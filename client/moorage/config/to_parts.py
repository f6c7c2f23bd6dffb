"""Keys that several types share, as the API's messages."""

from datetime import timedelta
from typing import Any

from moorage.api.common.v1 import resources_pb2
from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.common.v1.venue_pb2 import SpotPolicy, Venue
from moorage.config.model import Model
from moorage.config.resources import Resources
from moorage.wire.times import duration

VENUE_KEYS = {field.name for field in Venue.DESCRIPTOR.fields}


def venue_message(keys: Model) -> Venue:
    """From those of a venue's keys that it has."""
    fields = keys.model_dump(include=VENUE_KEYS)
    policy = f"SPOT_POLICY_{(fields.pop('spot_policy') or 'unspecified').upper().replace('-', '_')}"
    return Venue(**fields, spot_policy=SpotPolicy.Value(policy))


def limit_message(value: float | str | None) -> Limit | None:
    return None if value is None else Limit(off=True) if value == "off" else Limit(duration=seconds(value))


def resources_message(resources: Resources) -> resources_pb2.Resources:
    fields: dict[str, Any] = resources.model_dump(exclude_none=True)
    if resources.disk:
        fields["disk"] = fields["disk"]["size"]
    if gpu := fields.get("gpu"):
        gpu["names"] = gpu.pop("name", None)
        if capability := gpu.get("compute_capability"):
            gpu["compute_capability"] = dict(zip(("major", "minor"), capability, strict=True))
    return resources_pb2.Resources(**fields)


def seconds(value: float | str | None) -> Any:
    return duration(timedelta(seconds=value)) if isinstance(value, int | float) else None
