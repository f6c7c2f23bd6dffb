"""What a container uses, by its cgroup of version 1 or 2."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

CGROUPS = Path("/sys/fs/cgroup")


class Usage(NamedTuple):
    cpu_seconds: float
    memory: int
    working_set: int


def usage_of(membership: str, container_id: str, root: Path = CGROUPS) -> Usage:
    """`membership` is /proc/PID/cgroup of one of its processes. Raises OSError or LookupError if it has no cgroup."""
    groups = {}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        # A Docker inside the container moves that process to a group further down.
        above, own, below = path.partition(container_id)
        if own:
            groups.update(dict.fromkeys(controllers.split(","), (above + own + below.partition("/")[0]).lstrip("/")))
    if "memory" in groups:
        cpu = int((root / "cpuacct" / groups["cpuacct"] / "cpuacct.usage").read_text()) / 1e9
        folder, total, cache = root / "memory" / groups["memory"], "memory.usage_in_bytes", "total_inactive_file"
    else:
        folder, total, cache = root / groups[""], "memory.current", "inactive_file"
        cpu = _counter(folder / "cpu.stat", "usage_usec") / 1e6
    memory = int((folder / total).read_text())
    return Usage(cpu, memory, max(0, memory - _counter(folder / "memory.stat", cache)))


def _counter(file: Path, name: str) -> int:
    return int(dict(line.split() for line in file.read_text().splitlines())[name])
