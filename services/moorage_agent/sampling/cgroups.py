"""What a container uses, by its cgroup of version 1 or 2."""

from __future__ import annotations

from collections.abc import Callable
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
    is_v1 = "memory" in groups

    def read(file: str) -> str:
        controller = file.partition(".")[0] * is_v1
        return (root / controller / groups[controller] / file).read_text()

    return usage_in(read, is_v1=is_v1)


def usage_in(read: Callable[[str], str], *, is_v1: bool) -> Usage:
    """`read` takes the name of a file of the cgroup."""
    if is_v1:
        cpu, total, cache = int(read("cpuacct.usage")) / 1e9, "memory.usage_in_bytes", "total_inactive_file"
    else:
        cpu, total, cache = _counter(read("cpu.stat"), "usage_usec") / 1e6, "memory.current", "inactive_file"
    memory = int(read(total))
    return Usage(cpu, memory, max(0, memory - _counter(read("memory.stat"), cache)))


def _counter(text: str, name: str) -> int:
    return int(dict(line.split() for line in text.splitlines())[name])
