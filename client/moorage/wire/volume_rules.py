"""What makes a VolumeSpec valid. The server enforces it, and the file reader reports it with line numbers."""

from __future__ import annotations

import re
from operator import attrgetter

from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.errors import Violation
from moorage.wire.backends import OWN_HOSTS
from moorage.wire.renting import tag_problem
from moorage.wire.spec_rules import NAME, NAME_RULE, Problems

MAX_SIZE = 64 << 10
ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")

_REGION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,254}")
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
    if spec.region and not _REGION.fullmatch(spec.region):
        yield "region", "must be up to 255 letters, digits and `._:/@-`"
    if spec.claim.storage_class_name and not _WORD.fullmatch(spec.claim.storage_class_name):
        yield "claim.storage_class_name", "must be up to 128 letters, digits and `._-`"
    if len(modes := spec.claim.access_modes) > len(ACCESS_MODES) or not {*modes} <= {*ACCESS_MODES}:
        yield "claim.access_modes", f"must be some of {', '.join(ACCESS_MODES)}"
    for key in ("availability_zone", "volume_id"):
        if getattr(spec, key) and not _WORD.fullmatch(getattr(spec, key)):
            yield key, "must be up to 128 letters, digits and `._-`"
    if not spec.volume_id and spec.size <= 0:
        yield "size", "is required for a new volume. `volume_id`, or `claim_name` on Kubernetes, adopts one that exists"
    if spec.size > MAX_SIZE:
        yield "size", "must be at most 64TB"
    for key in ("size", "tags", "claim.storage_class_name", "claim.access_modes") if spec.volume_id else ():
        if attrgetter(key)(spec):
            yield key, "is not for an adopted disk, which stays as it is. Remove it"
    if problem := tag_problem(spec.tags):
        yield "tags", problem
