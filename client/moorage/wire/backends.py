"""The names of backends."""

from __future__ import annotations

LOCAL = "local"
REMOTE = "remote"
OWN_HOSTS = (LOCAL, REMOTE)
# fmt: off
BACKENDS = (
    "amddevcloud", "aws", "azure", "cloudrift", "crusoe", "cudo", "daytona", "digitalocean", "dstack", "gcp",
    "hotaisle", "jarvislabs", "kubernetes", "lambda", "lium", LOCAL, "nebius", "oci", REMOTE, "runpod", "seeweb",
    "slurm", "tensordock", "vastai", "verda", "vultr",
)
# fmt: on
_ALIASES = {"lambdalabs": "lambda", "datacrunch": "verda"}


def backend_named(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())
