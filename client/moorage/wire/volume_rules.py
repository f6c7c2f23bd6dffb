"""What makes a VolumeSpec valid. The server enforces it, and the file reader reports it with line numbers."""

from __future__ import annotations

import re

from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.errors import Violation
from moorage.wire.backends import OWN_HOSTS
from moorage.wire.renting import tag_problem
from moorage.wire.spec_rules import NAME, NAME_RULE, Problems

MAX_SIZE = 64 << 10

_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def violations_of_volume(spec: VolumeSpec) -> list[Violation]:
    return [Violation(*problem) for problem in _problems(spec)]


def _problems(spec: VolumeSpec) -> Problems:
    if spec.name and not NAME.fullmatch(spec.name):
        yield "name", NAME_RULE
    if spec.HasField("auto_cleanup_duration") and spec.auto_cleanup_duration.seconds < 1:
        yield "auto_cleanup_duration", "must be at least 1s. Use `off` for never"
    if spec.backend in OWN_HOSTS:
        for key in ("region", "availability_zone", "size", "volume_id", "tags"):
            if getattr(spec, key):
                yield key, f"is not for `backend: {spec.backend}`, where a volume is a folder. Remove it"
        return
    if not spec.region:
        yield "region", "is required"
    for key in ("region", "availability_zone", "volume_id"):
        if getattr(spec, key) and not _WORD.fullmatch(getattr(spec, key)):
            yield key, "must be up to 128 letters, digits and `._-`"
    if not spec.volume_id and spec.size <= 0:
        yield "size", "is required for a new volume. `volume_id` adopts a disk that exists"
    if spec.size > MAX_SIZE:
        yield "size", "must be at most 64TB"
    for key in ("size", "tags") if spec.volume_id else ():
        if getattr(spec, key):
            yield key, "is not for an adopted disk, which stays as it is. Remove it"
    if problem := tag_problem(spec.tags):
        yield "tags", problem
