"""The types of machine that are rented, and how they differ. Types are in lower case."""

import re
from typing import NamedTuple

from moorage.api.offers.v1.offers_pb2 import Offer

_VM = re.compile(r"e2-medium|(e2|n1|n2|n4|c4|h3|m1|m4|a2|a3|a4|g2)-[a-z]+-\d+g?(-lssd)?")
_SINGLE_HOST_TPU = re.compile(r"(v2|v3|v5p)-8|(v5litepod|v6e)-[148]")
_CALENDAR_MODE = "gcp-dws-calendar-mode"
_RDMA_TYPES = ("a3-ultragpu-", "a4-")

# n1 has no GPUs of its own. NVIDIA's open driver needs Turing or newer, which leaves out V100, P100 and P4.
ADDED_GPUS = {"T4": "nvidia-tesla-t4"}


class Cards(NamedTuple):
    """The network cards of a machine beside its first."""

    plain: int = 0
    rdma: int = 0


def family_of(instance_type: str) -> str:
    return instance_type.partition("-")[0]


def is_tpu(instance_type: str) -> bool:
    return bool(_SINGLE_HOST_TPU.fullmatch(instance_type))


def is_known_vm(machine: Offer) -> bool:
    name = machine.instance_type.lower()
    if not _VM.fullmatch(name) or (family_of(name) == "n1" and machine.gpu.name not in ADDED_GPUS):
        return False
    # That price is for capacity that was booked ahead, and would pass for the cheapest on demand.
    return _CALENDAR_MODE not in machine.flags or is_never_on_demand(name)


def is_never_on_demand(instance_type: str) -> bool:
    return instance_type.startswith(_RDMA_TYPES)


def has_only_hyperdisks(instance_type: str) -> bool:
    return family_of(instance_type) in ("m4", "c4", "n4", "h3", "v6e") or instance_type.startswith(_RDMA_TYPES)


def is_groupable(instance_type: str) -> bool:
    return family_of(instance_type) in ("a2", "a3", "a4", "c4", "g2", "h3", "n2")


def needs_gvnic(instance_type: str) -> bool:
    return family_of(instance_type) in ("a3", "a4", "c4", "h3", "m4", "n4")


def can_migrate(instance_type: str) -> bool:
    """Whether it can run on through its host's maintenance."""
    return family_of(instance_type) in ("c4", "e2", "m1", "m4", "n2", "n4")


def further_cards(instance_type: str) -> Cards:
    if instance_type.startswith(_RDMA_TYPES):
        return Cards(plain=1, rdma=8)
    return Cards(plain={"a3-highgpu-8g": 4, "a3-edgegpu-8g": 4, "a3-megagpu-8g": 8}.get(instance_type, 0))


def tpu_runtime(instance_type: str) -> str:
    runtimes = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}
    return runtimes.get(family_of(instance_type), "tpu-ubuntu2204-base")
