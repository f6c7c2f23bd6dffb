"""What makes a BackendSpec valid."""

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.errors import Violation
from moorage.wire.backends import BACKENDS, OWN_HOSTS
from moorage.wire.renting import tag_problem
from moorage.wire.spec_rules import MAX_CHOICES
from moorage_clouds import providers


def violations_of_backend(spec: BackendSpec) -> list[Violation]:
    clouds = [name for name in BACKENDS if name not in OWN_HOSTS]
    if spec.type not in clouds:
        return [Violation("type", f"must be one of {', '.join(clouds)}")]
    if len(spec.regions) > MAX_CHOICES:
        return [Violation("regions", f"may have at most {MAX_CHOICES:,} entries")]
    if (settings := spec.WhichOneof("settings")) not in (None, spec.type):
        return [Violation(settings or "", f"is not for `type: {spec.type}`")]
    if not spec.HasField("credentials"):
        idle = spec.tags or (settings and getattr(spec, settings).ByteSize())
        return [Violation("credentials", "is required with any setting but `regions`")] if idle else []
    if spec.type not in providers.installed():
        return [Violation("credentials", f"is refused: Moorage rents only on {', '.join(providers.installed())}")]
    if problem := tag_problem(spec.tags):
        return [Violation("tags", problem)]
    return providers.installed()[spec.type].violations(spec)
