"""Reads what one running job uses. Every method blocks."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from moorage.api.metrics.v1.agent_pb2 import GpuUsage, Sample
from moorage_agent.runtimes.engine import Engine
from moorage_agent.sampling import cgroups
from moorage_agent.sampling.trees import Children, Tree
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.records import Status


def steady_clock() -> float:
    """It goes on while the host sleeps, and when the agent restarts."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Gauge:
    def __init__(self, attempt_id: str, folder: AttemptFolder, status: Status, engine: Engine) -> None:
        self.attempt_id = attempt_id
        self.order = folder.read_order()
        self._folder = folder
        self._engine = engine
        self._supervisor = status.supervisor
        self._started = steady_clock() - max(0, time.time() - status.start_ns / 1e9)
        self._tree = Tree()

    def read(self, gpus: Mapping[str, GpuUsage], children: Callable[[], Children]) -> Sample:
        if self.order.container:
            usage = self._container_usage(children)
        else:
            usage = self._tree.usage([self._supervisor, *self._ssh_server()], children())
        sample = Sample(attempt_id=self.attempt_id, age=steady_clock() - self._started, **usage._asdict())
        for number, gpu_id in enumerate(self.order.gpu_ids):
            if gpu_id in gpus:
                sample.gpus.add(number=number).MergeFrom(gpus[gpu_id])
        return sample

    def _container_usage(self, children: Callable[[], Children]) -> cgroups.Usage:
        container_id, pid = self._container
        membership = Path(f"/proc/{pid}/cgroup").read_text()
        try:
            return cgroups.usage_of(membership, container_id)
        except (OSError, LookupError):  # Docker without root may have no controllers
            return self._tree.usage([pid], children())

    @cached_property
    def _container(self) -> tuple[str, int]:
        found = self._engine.client.inspect_container(self.order.container)
        return found["Id"], found["State"]["Pid"]

    def _ssh_server(self) -> list[int]:
        """What is started over SSH, which is all of a dev environment's work, is no descendant of the supervisor."""
        with suppress(OSError, ValueError, psutil.Error):
            pids = map(int, self._folder.ssh_pids.read_text().split())
            return [pid for pid in pids if str(self._folder.path) in psutil.Process(pid).cmdline()]
        return []
