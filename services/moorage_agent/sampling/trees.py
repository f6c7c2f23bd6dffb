"""What a tree of processes uses. Every function blocks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from moorage_agent.sampling.cgroups import Usage

Children = Mapping[int, Sequence[psutil.Process]]

# Finding out what processes share walks their page tables, which holds them up. It may take this part of the time.
SHARING_DUTY = 0.02


class Times(NamedTuple):
    own: float = 0
    reaped: float = 0


def children_by_parent() -> Children:
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    return children


class Tree:
    def __init__(self) -> None:
        self._cpu_seconds = 0.0
        self._times: dict[psutil.Process, Times] = {}
        self._awaited = 0.0
        self._unshared = 1.0
        self._unshared_until = 0.0

    def usage(self, keepers: Collection[int], children: Children) -> Usage:
        """The keepers are Moorage's own processes at its top. Of them only the children that they have reaped count."""
        times, resident = {}, {}
        pending = [psutil.Process(pid) for pid in keepers]
        while pending:
            process = pending.pop()
            pending += (child for child in children.get(process.pid, ()) if child.pid not in keepers)
            with suppress(psutil.Error):
                used, counts = process.cpu_times(), process.pid not in keepers
                times[process] = Times((used.user + used.system) * counts, used.children_user + used.children_system)
                if counts:
                    resident[process] = process.memory_info().rss
        self._add_cpu_time(times)
        memory = int(sum(resident.values()) * self._unshared_part(resident))
        return Usage(self._cpu_seconds, memory, memory)

    def _add_cpu_time(self, times: dict[psutil.Process, Times]) -> None:
        """An ended child's time was counted already when it turns up as its parent's. That is at once, at the next
        reading if it ended during this one, or never if its parent ignores SIGCHLD."""
        earlier, self._times = self._times, times
        own = sum(each.own - earlier.get(process, Times()).own for process, each in times.items())
        reaped = sum(each.reaped - earlier.get(process, Times()).reaped for process, each in times.items())
        ended = sum(each.own + each.reaped for process, each in earlier.items() if process not in times)
        self._cpu_seconds += own + max(0, reaped - ended - self._awaited)
        self._awaited = max(0, ended - max(0, reaped - self._awaited))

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
