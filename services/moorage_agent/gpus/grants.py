"""What lets a job see its own GPUs, and no others."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage_agent.gpus.tpu import TPU_ID, tpu_files

PCI_DEVICES = Path("/sys/bus/pci/devices")
AMD_COMPUTE_DEVICE = "/dev/kfd"


@dataclass(frozen=True)
class Grant:
    nvidia: list[str]
    devices: list[str]
    """The device files of AMD's GPUs, or of a TPU."""
    masks: dict[str, str]
    """Variables that hide the other GPUs from a job that can open all of them."""
    defaults: dict[str, str] = field(default_factory=dict)
    """Variables that the job's own replace."""

    @property
    def groups(self) -> list[int]:
        """Those that may use the devices."""
        return sorted({os.stat(device).st_gid for device in self.devices} - {0})


def grant_for(launch: Launch, amd_order: Sequence[str]) -> Grant:
    ids = launch.placement.gpu_ids
    if TPU_ID in ids:
        return Grant([], tpu_files(), {}, {"PJRT_DEVICE": "TPU"})  # which PyTorch/XLA goes by
    amd, nvidia = [each for each in ids if each in amd_order], [each for each in ids if each not in amd_order]
    masks = {"ROCR_VISIBLE_DEVICES": _picked(launch, "ROCR", [str(amd_order.index(each)) for each in amd])}
    if nvidia or not amd:  # ROCm obeys this one too, among the GPUs that the other has left
        masks["CUDA_VISIBLE_DEVICES"] = _picked(launch, "CUDA", nvidia)
    if not amd_order:
        del masks["ROCR_VISIBLE_DEVICES"]
    nodes = [f"/dev/dri/{node.name}" for address in amd for node in PCI_DEVICES.glob(f"{address}/drm/renderD*")]
    return Grant(nvidia, list(filter(os.path.exists, [AMD_COMPUTE_DEVICE, *nodes] if amd else ())), masks)


def _picked(launch: Launch, prefix: str, gpus: Sequence[str]) -> str:
    """A job's own value picks among its GPUs, as it would in a container."""
    own = {str(index): gpu for index, gpu in enumerate(gpus)}
    wanted = launch.spec.env.get(f"{prefix}_VISIBLE_DEVICES", ",".join(own)).replace(" ", "").split(",")
    return ",".join(own[index] for index in wanted if index in own)
