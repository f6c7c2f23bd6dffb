"""Google's TPUs. One process takes all of a host's chips, so together they are one device."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.api.instances.v1.fleets_pb2 import Gpu

TPU_ID = "tpu"
DEVICES = Path("/dev")


class _Chip(NamedTuple):
    generation: str
    cores: int
    """As the name of a type counts them."""
    memory: int


_GOOGLE = "0x1ae0"
# By a PCI device's id.
_CHIPS = {
    "0x0027": _Chip("v3", 2, 32),
    "0x005e": _Chip("v4", 2, 32),
    "0x0062": _Chip("v5p", 2, 95),
    "0x0063": _Chip("v5litepod", 1, 16),
    "0x006f": _Chip("v6e", 1, 32),
}
# It has the id of v3.
_V2, _V2_SUBSYSTEM = _Chip("v2", 2, 16), "0x004e"


def find_tpu(pci_devices: Path) -> list[Gpu]:
    if not (chips := list(filter(None, map(_chip_at, pci_devices.glob("*"))))):
        return []
    name = f"{chips[0].generation}-{sum(chip.cores for chip in chips)}"
    return [Gpu(id=TPU_ID, vendor="google", name=name, memory=sum(chip.memory for chip in chips))]


def tpu_files() -> list[str]:
    """Up to v4 the chips have a driver of their own. Later ones are reached through VFIO."""
    files = [*DEVICES.glob("accel[0-9]*"), *DEVICES.glob("vfio/*")]
    return sorted(str(file) for file in files if not file.is_dir())


def _chip_at(device: Path) -> _Chip | None:
    with suppress(OSError):
        if (device / "vendor").read_text().strip() == _GOOGLE:
            chip = _CHIPS.get((device / "device").read_text().strip())
            return _V2 if chip and (device / "subsystem_device").read_text().strip() == _V2_SUBSYSTEM else chip
    return None
