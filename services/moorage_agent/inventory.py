"""What the host has."""

from __future__ import annotations

import os
import platform
import shutil
import socket
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from moorage.api.instances.v1.fleets_pb2 import Gpu, Hardware
from moorage.api.metrics.v1.agent_pb2 import GpuUsage
from moorage.threads import in_thread
from moorage.units import GB
from moorage_agent.gpus.amd import Amd
from moorage_agent.gpus.grants import PCI_DEVICES
from moorage_agent.gpus.nvidia import Nvidia
from moorage_agent.gpus.tpu import find_tpu
from moorage_agent.programs import find_program

SHARED_MEMORY = Path("/dev/shm")
# A faulty GPU can make its driver hang, which must not silence the heartbeats.
FIRST_DRIVER_PATIENCE = 100.0
DRIVER_PATIENCE = 2.0
# By a PCI device's vendor and the start of its class.
_DRIVERLESS = {
    ("0x10de", "0x03"): "it has an NVIDIA GPU and no driver. Install NVIDIA's, so that `nvidia-smi` works",
    ("0x1002", "0x12"): "it has an AMD GPU and no `amd-smi`. Install ROCm",
}
_NOT_FOR_NODES = ("lo", "docker", "br-", "veth", "virbr", "cni", "flannel")


class Inventory:
    """Every method blocks."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._nvidia = Nvidia(state / "gpu-faults.json")
        self.amd = Amd()
        self._tpu = find_tpu(PCI_DEVICES)
        self._gpus: tuple[list[Gpu], str] = [], "its GPU driver does not answer"
        self._reader: threading.Thread | None = None
        self._meter: threading.Thread | None = None
        self._driverless = _driverless()

    def read(self, docker_problem: str, *, afresh: bool) -> Hardware:
        patience = DRIVER_PATIENCE if self._reader else FIRST_DRIVER_PATIENCE
        if not (self._reader and self._reader.is_alive()):
            self._reader = in_thread(lambda: self._read_gpus(afresh))
            self._reader.join(patience)
        gpus, gpu_problem = self._gpus
        return Hardware(
            arch="arm" if platform.machine() in ("aarch64", "arm64") else "x86",
            cpus=len(os.sched_getaffinity(0)),
            memory=round(psutil.virtual_memory().total / GB, 2),
            disk=round(shutil.disk_usage(self._state).total / GB),
            shm_size=round(shutil.disk_usage(SHARED_MEMORY).total / GB, 2) if SHARED_MEMORY.is_dir() else 0,
            gpus=gpus,
            gpu_problem=gpu_problem,
            docker_problem=docker_problem,
            nvcc=find_program("nvcc") is not None,
            addresses=[address for address, name in interfaces().items() if not name.startswith(_NOT_FOR_NODES)],
        )

    def gpu_usage(self, ids: Collection[str]) -> dict[str, GpuUsage]:
        found: dict[str, GpuUsage] = {}
        if ids and not (self._meter and self._meter.is_alive()):
            self._meter = in_thread(lambda: found.update(self._nvidia.usage(ids) or self.amd.usage(ids)))
            self._meter.join(DRIVER_PATIENCE)
        return dict(found)

    def _read_gpus(self, afresh: bool) -> None:
        gpus = self._nvidia.read() or self.amd.read(afresh=afresh) or self._tpu
        self._gpus = gpus, "" if gpus else self._nvidia.problem or self.amd.problem or self._driverless


def interfaces() -> dict[str, str]:
    """The interface of each IPv4 address."""
    found = psutil.net_if_addrs().items()
    return {each.address: name for name, own in found for each in own if each.family == socket.AF_INET}


def _driverless() -> str:
    for device in PCI_DEVICES.glob("*"):
        with suppress(OSError, KeyError):
            return _DRIVERLESS[(device / "vendor").read_text().strip(), (device / "class").read_text()[:4]]
    return ""
