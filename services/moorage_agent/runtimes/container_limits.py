"""What a container gets of its host."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import docker

from moorage.units import GB
from moorage_agent.runtimes.base import Preparation

INFINIBAND = Path("/dev/infiniband")
UNLIMITED = -1
CAP_SYS_RESOURCE = 24


def host_config(
    client: docker.APIClient, job: Preparation, groups: Sequence[int], scratch: Sequence[str]
) -> docker.types.HostConfig:
    """`scratch` are folders in memory that any user may write to."""
    spec, share, grant = job.launch.spec, job.launch.placement, job.grant
    gpus = docker.types.DeviceRequest(driver="nvidia", device_ids=grant.nvidia, capabilities=[["gpu"]])
    fabric = [str(device) for device in INFINIBAND.glob("*") if device.is_char_device()]
    # NCCL registers its buffers with the network card, which locks them.
    locks_memory = bool(fabric or share.gpu_ids or job.launch.ssh_seed) and _may_raise_limits()
    binds = [(mount.instance_path, mount.path, mount.read_only) for mount in spec.mounts]
    binds += [(str(source), each.path, each.read_only) for source, each in zip(job.volumes, spec.volumes, strict=True)]
    return client.create_host_config(
        init=True,
        network_mode="host",
        privileged=spec.privileged or spec.docker,
        nano_cpus=int(share.cpus * 1e9),
        mem_limit=int(share.memory * GB),
        memswap_limit=int(share.memory * GB),
        shm_size=int(spec.resources.shm_size * GB) or None,
        device_requests=[gpus] if grant.nvidia else None,
        devices=[*grant.devices, *fabric],
        group_add=[*groups, *grant.groups],
        ulimits=[docker.types.Ulimit(name="memlock", soft=UNLIMITED, hard=UNLIMITED)] if locks_memory else None,
        binds=[f"{source}:{path}:{'ro' if read_only else 'rw'}" for source, path, read_only in binds],
        tmpfs=dict.fromkeys(scratch, "mode=1777,size=1m"),
        log_config=docker.types.LogConfig(type="none"),  # the supervisor keeps the output
    )


def _may_raise_limits() -> bool:
    """On a host that is itself a container, Docker may lack the capability, and would then start nothing."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapBnd"], 16) >> CAP_SYS_RESOURCE & 1)
