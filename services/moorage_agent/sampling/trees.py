"""What a tree of processes uses. Every function blocks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import psutil

from moorage_agent.sampling.cgroups import Usage

Children = Mapping[int, Sequence[psutil.Process]]

# Finding out what processes share walks their page tables, which holds them up. It may take this part of the time.
SHARING_DUTY = 0.02


def children_by_parent() -> Children:
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    return children


class Tree:
    def __init__(self) -> None:
        self._cpu_seconds = 0.0
        self._unshared = 1.0
        self._unshared_until = 0.0

    def usage(self, keepers: Collection[int], children: Children) -> Usage:
        """The keepers are Moorage's own processes at its top. Of them only the children that they have reaped count."""
        cpu, resident = 0.0, {}
        pending = [psutil.Process(pid) for pid in keepers]
        while pending:
            process = pending.pop()
            pending += (child for child in children.get(process.pid, ()) if child.pid not in keepers)
            with suppress(psutil.Error):
                times = process.cpu_times()
                cpu += times.children_user + times.children_system
                if process.pid not in keepers:
                    cpu += times.user + times.system
                    resident[process] = process.memory_info().rss
        # A child that ends during the walk is missed until its parent is read again.
        self._cpu_seconds = max(self._cpu_seconds, cpu)
        memory = int(sum(resident.values()) * self._unshared_part(resident))
        return Usage(self._cpu_seconds, memory, memory)

    def _unshared_part(self, resident: Mapping[psutil.Process, int]) -> float:
        """A data loader's workers each seem to have all of their parent's memory."""
        began = time.monotonic()
        if began >= self._unshared_until and (total := sum(resident.values())):
            self._unshared = min(1, sum(_proportional(*each) for each in resident.items()) / total)
            self._unshared_until = began + (time.monotonic() - began) / SHARING_DUTY
        return self._unshared


def _proportional(process: psutil.Process, resident: int) -> int:
    with suppress(psutil.Error):
        return int(process.memory_full_info().pss)
    return resident
