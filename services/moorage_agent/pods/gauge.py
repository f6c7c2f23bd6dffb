"""Samples a job from inside its pod, which needs no metrics server and no access to the node."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from moorage.api.metrics.v1.agent_pb2 import Frame, GpuUsage, Sample
from moorage_agent.pods.cluster import ClusterError
from moorage_agent.pods.entering import Entrance
from moorage_agent.pods.opening import Terms
from moorage_agent.sampling import cgroups
from moorage_agent.sampling.gauge import steady_clock
from moorage_agent.sampling.outbox import Outbox
from moorage_agent.sampling.sampler import DEFAULT_INTERVAL

MIB = 1 << 20

# A container sees its own cgroup as the root, unless it is privileged. Each line comes out after its file's name.
_CGROUP = """\
show() {
    own=$(awk -F: -v name="$1" '$2 == name || $2 ~ "(^|,)" name "(,|$)" && name { print $3; exit }' /proc/self/cgroup)
    root=/sys/fs/cgroup/$1; shift
    cd "$root$own" 2>/dev/null || cd "$root" && grep -H '' "$@"
}
if [ -d /sys/fs/cgroup/memory ]; then show cpuacct cpuacct.usage; show memory memory.usage_in_bytes memory.stat
else show '' cpu.stat memory.current memory.stat; fi
"""
_GPUS = (
    "nvidia-smi --query-gpu=utilization.gpu,memory.used,memory.total --format=csv,noheader,nounits | sed 's/^/gpus:/'"
)


class PodGauge:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.interval = DEFAULT_INTERVAL

    async def run(self, entrance: Entrance, terms: Terms, started_at: datetime) -> None:
        started = steady_clock() - max(0, time.time() - started_at.timestamp())
        while True:
            await asyncio.sleep(self.interval - (steady_clock() - started) % self.interval)
            with suppress(ClusterError, LookupError, ValueError):  # it has just ended
                sample = sample_of(await entrance.ask(_CGROUP + _GPUS * bool(terms.gpus)), terms.gpus)
                sample.attempt_id, sample.age = terms.attempt_id, steady_clock() - started
                self._outbox.add(Frame(clock=steady_clock(), samples=[sample]))


def sample_of(answer: str, gpus: int) -> Sample:
    files: dict[str, str] = {}
    for line in answer.splitlines():
        name, _, text = line.partition(":")
        files[name] = files.get(name, "") + text + "\n"
    usage = cgroups.usage_in(files.__getitem__, is_v1="cpuacct.usage" in files)
    lines = files.get("gpus", "").splitlines()
    # A privileged job sees every GPU of its node, and nothing says which are its own.
    return Sample(**usage._asdict(), gpus=_gpus_of(lines) if len(lines) == gpus else ())


def _gpus_of(lines: list[str]) -> Iterator[GpuUsage]:
    for number, line in enumerate(lines):
        with suppress(ValueError):
            util, used, total = (cell.strip() for cell in line.split(","))
            usage = GpuUsage(number=number, memory_usage_bytes=int(used) * MIB, memory_total_bytes=int(total) * MIB)
            if util.isdecimal():
                usage.util_percent = int(util)
            yield usage
