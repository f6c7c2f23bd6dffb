"""What is known of each provider."""

from moorage.api.offers.v1.offers_pb2 import Capability

PUBLISHED = ("aws", "azure", "cloudrift", "gcp", "lambda", "nebius", "oci", "runpod", "verda")
"""gpuhunt publishes their catalogs."""
LIVE = ("crusoe", "daytona", "digitalocean", "hotaisle", "jarvislabs", "lium", "seeweb", "vastai", "vultr")
"""gpuhunt asks their own APIs, some with a key."""
LISTED_BY_ZONE = ("gcp",)

_CONTAINERS_ONLY = {"daytona", "lium", "runpod", "slurm", "vastai"}
_MACHINES = {*PUBLISHED, *LIVE, "amddevcloud", "kubernetes"} - _CONTAINERS_ONLY

ABLE = {
    Capability.CAPABILITY_MULTI_NODE: {
        "aws", "azure", "crusoe", "gcp", "jarvislabs", "kubernetes", "nebius", "oci", "runpod", "seeweb", "slurm",
        "vultr",
    },
    Capability.CAPABILITY_VOLUMES: {"aws", "daytona", "gcp", "kubernetes", "lium", "runpod"},
    Capability.CAPABILITY_RESERVATION: {"aws", "gcp"},
    Capability.CAPABILITY_PLACEMENT_GROUP: {"aws", "crusoe", "gcp", "nebius"},
    Capability.CAPABILITY_PRIVILEGED: _MACHINES,
    Capability.CAPABILITY_HOST_MOUNTS: _MACHINES,
    Capability.CAPABILITY_WHOLE_MACHINES: _MACHINES,
}  # fmt: skip


def gpuhunt_name(backend: str) -> str:
    return "lambdalabs" if backend == "lambda" else backend
