"""Mounts a cloud's disks. Each attempt has its own mount, so its end takes nothing from another. It all blocks."""

from __future__ import annotations

import logging
import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from moorage_agent.programs import find_program
from moorage_agent.supervision.job import StartFailure

log = logging.getLogger(__name__)

# Not in the agent's folder, where removing a tree could reach into a mounted disk.
MOUNTS = Path("/run/moorage-volumes")
DEVICE_PATIENCE = 60
POLL = 0.1
NO_SIGNATURE = 2

_formatting = threading.Lock()


def mount(attempt_id: str, volume_id: str, device: str) -> Path:
    point = MOUNTS / attempt_id / volume_id
    if os.path.ismount(point):
        return point
    deadline = time.monotonic() + DEVICE_PATIENCE
    while not os.path.exists(device):
        if time.monotonic() > deadline:
            raise StartFailure(f"The disk of a volume did not appear at {device}", "volume_error")
        time.sleep(POLL)
    for folder in (MOUNTS, point.parent, point):
        folder.mkdir(mode=0o711, exist_ok=True)
    with _formatting:
        if is_blank := _is_blank(device):
            _run("mkfs.ext4", "-q", "-m", "0", device)
        partitions = list(Path(device).parent.glob(f"{Path(device).name}-part*"))
        _run("mount", str(partitions[0]) if len(partitions) == 1 else device, str(point))
        if is_blank:
            point.chmod(0o777)  # whichever user a job runs as
    return point


def unmount(attempt_id: str) -> None:
    for point in (MOUNTS / attempt_id).glob("*"):
        if os.path.ismount(point):
            try:
                _run("umount", str(point))
            except StartFailure as failure:  # the detach then waits, and is forced in the end
                log.warning("%s", failure)
                os.sync()
                _program("umount", "--lazy", str(point))
        with suppress(OSError):
            point.rmdir()
    with suppress(OSError):
        (MOUNTS / attempt_id).rmdir()


def _is_blank(device: str) -> bool:
    """blkid gives the same code for a disk that it cannot read, which must not count as blank."""
    try:
        with open(device, "rb") as disk:
            is_readable = bool(disk.read(1 << 20))
    except OSError as error:
        raise StartFailure(f"The disk of a volume cannot be read: {error.strerror}", "volume_error") from None
    probe = _program("blkid", "--probe", device)
    return is_readable and probe.returncode == NO_SIGNATURE and not probe.stdout


def _run(name: str, *arguments: str) -> None:
    if (done := _program(name, *arguments)).returncode:
        raise StartFailure(f"`{name}` failed on a volume: {' '.join(done.stdout.split())[:300]}", "volume_error")


def _program(name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command, nowhere, both = [find_program(name) or name, *arguments], subprocess.DEVNULL, subprocess.STDOUT
    return subprocess.run(
        command, stdin=nowhere, stdout=subprocess.PIPE, stderr=both, text=True, errors="replace", check=False
    )
