"""What makes a BackendSpec valid."""

import json

from moorage.api.offers.v1.backends_pb2 import BackendSpec, Credentials
from moorage.errors import Violation
from moorage.wire.backends import BACKENDS, OWN_HOSTS
from moorage.wire.renting import tag_problem
from moorage.wire.spec_rules import MAX_CHOICES
from moorage_clouds import providers

GOOGLES_TOKENS = "https://oauth2.googleapis.com/token"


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


def reaches_into_server(credentials: Credentials) -> bool:
    """A kubeconfig can name programs and files of the server's, and a key any address in its network."""
    if not credentials.HasField("service_account"):
        return credentials.WhichOneof("kind") not in (None, "access_key")
    try:
        key = json.loads(credentials.service_account.text)
        return bool(key["token_uri"] != GOOGLES_TOKENS or key.get("universe_domain") not in (None, "googleapis.com"))
    except (ValueError, LookupError, TypeError, RecursionError):
        return False  # it cannot be used at all
