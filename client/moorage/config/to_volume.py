"""A volume's configuration as the API's message."""

from collections.abc import Iterator

from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions, VolumeSpec
from moorage.config.infrastructure import Volume
from moorage.config.problems import KeyPath
from moorage.config.to_parts import seconds
from moorage.wire.volume_rules import violations_of_volume

_SAME_NAME = {"name", "backend", "region", "availability_zone", "size", "volume_id", "tags"}


def volume_spec(volume: Volume) -> VolumeSpec:
    spec = VolumeSpec(
        **volume.model_dump(include=_SAME_NAME), auto_cleanup_duration=seconds(volume.auto_cleanup_duration or None)
    )
    spec.volume_id = volume.claim_name or spec.volume_id
    if claim := volume.model_dump(include=set(ClaimOptions.DESCRIPTOR.fields_by_name), exclude_defaults=True):
        spec.claim.CopyFrom(ClaimOptions(**claim))
    return spec


def volume_problems(volume: Volume) -> Iterator[tuple[KeyPath, str]]:
    """The server's own rules, so that they come with a line."""
    for field, phrase in violations_of_volume(volume_spec(volume)):
        yield ("claim_name" if field == "volume_id" and volume.claim_name else field.removeprefix("claim."),), phrase
