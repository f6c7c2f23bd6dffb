"""AMD's GPUs, through `amd-smi`. Every method blocks."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import time
from collections.abc import Container
from contextlib import suppress
from typing import Any

from moorage.api.instances.v1.fleets_pb2 import Gpu
from moorage.api.metrics.v1.agent_pb2 import GpuUsage
from moorage.wire.gpu_names import amd_name, nominal_memory
from moorage_agent.gpus.grants import PCI_DEVICES

TIMEOUT = 30
# Each call takes about a second.
READ_EVERY = 60
MB_IN_GB = 1024


class Amd:
    def __init__(self) -> None:
        self._gpus: list[Gpu] = []
        self._read_at = -math.inf
        self.order: list[str] = []
        """The GPUs' PCI addresses, which are their ids, in the order in which ROCm counts them."""
        self.problem = ""

    def read(self, *, afresh: bool) -> list[Gpu]:
        program = shutil.which("amd-smi", path=f"{os.environ.get('PATH', '')}:/opt/rocm/bin")
        if program and (afresh or time.monotonic() > self._read_at + READ_EVERY):
            self._read_at = time.monotonic()
            try:
                self._gpus, self.problem = self._list(program), ""
            except (subprocess.SubprocessError, OSError, ValueError, LookupError, TypeError, AttributeError):
                self._gpus, self.problem = [], "`amd-smi` fails, or prints what Moorage cannot read. Check its driver"
        return self._gpus

    def usage(self, ids: Container[str]) -> dict[str, GpuUsage]:
        """From the driver's files, since `amd-smi` is slow."""
        found = {}
        for address in (each for each in self.order if each in ids):
            with suppress(OSError, ValueError):
                used, total = (
                    int((PCI_DEVICES / address / f"mem_info_vram_{kind}").read_text()) for kind in ("used", "total")
                )
                found[address] = GpuUsage(memory_usage_bytes=used, memory_total_bytes=total)
                found[address].util_percent = int((PCI_DEVICES / address / "gpu_busy_percent").read_text())
        return found

    def _list(self, program: str) -> list[Gpu]:
        listed, facts = _ask(program, "list"), _ask(program, "static", "--asic", "--vram")
        counters = _ask(program, "metric", "--ecc")
        by_node = sorted(listed.values(), key=lambda entry: _number(entry.get("node_id")))
        self.order = [entry["bdf"] for entry in by_node]
        gpus = []
        for number, entry in listed.items():
            size, ecc = facts[number]["vram"]["size"], counters[number].get("ecc")
            errors = _number(ecc.get("total_uncorrectable_count")) if isinstance(ecc, dict) else 0
            gpu = Gpu(id=entry["bdf"], vendor="amd", name=amd_name(facts[number]["asic"]["market_name"]))
            gpu.memory = nominal_memory(size["value"] / (MB_IN_GB if size["unit"] == "MB" else 1))
            gpu.problem = "has had an uncorrectable memory error since its last reset" if errors else ""
            gpus.append(gpu)
        return gpus


def _ask(program: str, *question: str) -> dict[int, Any]:
    done = subprocess.run([program, *question, "--json"], capture_output=True, check=True, timeout=TIMEOUT)
    answer = json.loads(done.stdout)
    return {entry["gpu"]: entry for entry in (answer["gpu_data"] if isinstance(answer, dict) else answer)}


def _number(value: object) -> int:
    """What a model lacks is `N/A`."""
    return value if isinstance(value, int) else 0
