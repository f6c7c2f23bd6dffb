"""NVIDIA's GPUs, through NVML. Every method blocks."""

from __future__ import annotations

import json
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from moorage.api.common.v1.resources_pb2 import ComputeCapability
from moorage.api.instances.v1.fleets_pb2 import Gpu
from moorage.api.metrics.v1.agent_pb2 import GpuUsage
from moorage.units import GB
from moorage.wire.gpu_names import nominal_memory, nvidia_name

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Those after which a GPU needs a reset. Most others are a program's own fault.
FATAL_XIDS = {
    48: "a double-bit memory error",
    62: "a halt of its micro-controller",
    64: "a failure to remap memory",
    74: "an NVLink error",
    79: "having fallen off the bus",
    95: "an uncontained memory error",
    119: "a timeout of its system processor",
    120: "an error of its system processor",
    140: "an unrecovered memory error",
}
MAX_EVENTS = 1000


class Nvidia:
    def __init__(self, faults: Path) -> None:
        self._faults = faults
        self._events: Any = None
        self._is_open = False
        self._seen: dict[int, Gpu] = {}
        self._watched: set[str] = set()
        self.problem = ""
        """Why NVML cannot be used, although it is installed."""

    def read(self) -> list[Gpu]:
        try:
            if not self._is_open:  # it stays open, since only then are events kept
                pynvml.nvmlInit()
                self._is_open = True
            gpus = [self._gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
            self.problem = "" if absent else f"NVIDIA's driver says `{error}`. Check `nvidia-smi`, or reboot"
            return []
        self.problem, faults = "", self._fatal_events()
        for gpu in gpus:
            gpu.problem = gpu.problem or faults.get(gpu.id, "")
        return gpus

    def usage(self, ids: Container[str]) -> dict[str, GpuUsage]:
        """Leaves out those that do not answer."""
        found = {}
        for index, gpu in list(self._seen.items()):
            with suppress(pynvml.NVMLError):
                if gpu.id in ids:
                    found[gpu.id] = _usage(pynvml.nvmlDeviceGetHandleByIndex(index))
        return found

    def _gpu(self, index: int) -> Gpu:
        """One that does not answer keeps its place, so that the others stay in their blocks."""
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = self._seen[index] = _describe(device)
        except pynvml.NVMLError as error:
            gpu = self._seen.setdefault(index, Gpu(id=f"GPU-{index}", vendor="nvidia", name="GPU"))
            gpu.problem = f"does not answer: {error}"
            return gpu
        if gpu.id not in self._watched:
            self._watched.add(gpu.id)
            with suppress(pynvml.NVMLError):  # not every model has events
                self._events = self._events or pynvml.nvmlEventSetCreate()
                pynvml.nvmlDeviceRegisterEvents(device, pynvml.nvmlEventTypeXidCriticalError, self._events)
        return gpu

    def _fatal_events(self) -> dict[str, str]:
        """By GPU. An event comes once, so a file keeps it until the host reboots."""
        boot, faults = BOOT_ID.read_text(), {}
        with suppress(OSError, ValueError):
            faults = json.loads(self._faults.read_bytes()).get(boot, {})
        known = len(faults)
        with suppress(pynvml.NVMLError):  # there is no further event
            for _ in range(MAX_EVENTS if self._events else 0):
                event = pynvml.nvmlEventSetWait(self._events, 0)
                if xid := FATAL_XIDS.get(event.eventData):
                    faults[pynvml.nvmlDeviceGetUUID(event.device)] = f"reported {xid} (Xid {event.eventData})"
        if len(faults) > known:
            with suppress(OSError):
                self._faults.write_text(json.dumps({boot: faults}))
        return faults


def _describe(device: object) -> Gpu:
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(device)
    return Gpu(
        id=pynvml.nvmlDeviceGetUUID(device),
        vendor="nvidia",
        name=nvidia_name(pynvml.nvmlDeviceGetName(device)),
        memory=nominal_memory(pynvml.nvmlDeviceGetMemoryInfo(device).total / GB),
        compute_capability=ComputeCapability(major=major, minor=minor),
        problem=_memory_problem(device),
    )


def _usage(device: object) -> GpuUsage:
    memory = pynvml.nvmlDeviceGetMemoryInfo(device)
    usage = GpuUsage(memory_usage_bytes=memory.used, memory_total_bytes=memory.total)
    with suppress(pynvml.NVMLError):  # a GPU that MIG has divided does not say
        usage.util_percent = pynvml.nvmlDeviceGetUtilizationRates(device).gpu
    return usage


def _memory_problem(device: object) -> str:
    with suppress(pynvml.NVMLError):  # not every model has these
        *_, failed = pynvml.nvmlDeviceGetRemappedRows(device)
        if failed:
            return "has memory that it cannot remap"
    with suppress(pynvml.NVMLError):
        kind, since = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        if pynvml.nvmlDeviceGetTotalEccErrors(device, kind, since):
            return "has had an uncorrectable memory error since its last reset"
    return ""
