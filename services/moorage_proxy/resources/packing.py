"""Messages as resources."""

import hashlib
from functools import lru_cache
from typing import SupportsBytes

from moorage_proxy.steering.snapshot import Kind, Resource

# Room for several thousand services.
cached = lru_cache(maxsize=20_000)
# For what changes as a whole.
cached_few = lru_cache(maxsize=64)

NAMESPACE = "moorage"


def resource(kind: Kind, name: str, message: SupportsBytes, *needs: tuple[Kind, str]) -> Resource:
    """Its version follows from its content, so a restarted server sends nothing again."""
    body = bytes(message)
    return Resource(kind, name, hashlib.blake2b(body, digest_size=12).hexdigest(), body, needs)
