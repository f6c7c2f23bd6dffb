"""Whether a job fits a host, and which of its blocks it would take."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from moorage.api.common.v1.resources_pb2 import GpuRequirement, Resources
from moorage.api.instances.v1.fleets_pb2 import Allocation, Gpu, Instance
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.states_pb2 import Runtime
from moorage.units import count_of, format_gb
from moorage_jobs import volume_choice
from moorage_jobs.eligibility import access_problem, runtime_of, runtime_problem

# Firmware and the kernel keep some memory, so a machine that was sold with 16 GB reports less.
NOMINAL_MEMORY = 1.06


@dataclass(frozen=True)
class Need:
    """What a shape takes of one host."""

    blocks: int
    gpus: int


def need_of(shape: Shape, host: Instance) -> Need | str | None:
    """The need, or why the host can never meet it. None if that depends on hardware that it has not reported yet."""
    if problem := access_problem(shape, host) or volume_choice.never(shape, host):
        return problem
    if not host.HasField("hardware"):
        return None
    if problem := _size_problem(shape, host) or runtime_problem(shape, host):
        return problem
    wanted, hardware = shape.resources, host.hardware
    gpus = _gpus_needed(wanted.gpu, hardware.gpus) if wanted.HasField("gpu") else 0
    if isinstance(gpus, str):
        return f"{gpus}: {hardware.gpu_problem}" if hardware.gpu_problem else gpus
    if shape.whole_host:
        return Need(host.blocks, gpus)
    fraction = max(wanted.cpu.count.min / _cpus_of(host), wanted.memory.min / _memory_of(host))
    return Need(max(1, math.ceil(round(fraction * host.blocks, 9))), gpus)


def free_blocks(host: Instance, held: Collection[Allocation]) -> list[int]:
    taken = [block for allocation in held for block in allocation.blocks]
    busy_gpus = {gpu_id for allocation in held for gpu_id in allocation.gpu_ids}
    free = sorted(set(range(host.blocks)).difference(taken))
    if busy_gpus:
        free = [block for block in free if not any(gpu.id in busy_gpus for gpu in _gpus_of(host, block))]
    # After the host is divided anew, blocks that were handed out before count whatever their numbers.
    return free[: max(0, host.blocks - len(taken))]


def choose(shape: Shape, need: Need, host: Instance, free: Sequence[int]) -> Allocation | None:
    """The fewest of the free blocks that meet the need. Blocks with GPUs go last to a job that asks for none."""
    if len(free) < need.blocks:
        return None
    wanted = shape.resources.gpu
    if not host.hardware.gpus:
        return None if need.gpus else Allocation(blocks=sorted(free)[: need.blocks])
    usable = {block: [gpu.id for gpu in _gpus_of(host, block) if _suits(gpu, wanted)] for block in free}
    blocks: list[int] = []
    for block in sorted(free, key=lambda block: -len(usable[block])):
        if sum(len(usable[chosen]) for chosen in blocks) >= need.gpus:
            break
        blocks.append(block)
    spare = sorted(set(free).difference(blocks), key=lambda block: (_spare_rank(host, block), block))
    blocks = sorted(blocks + spare[: max(0, need.blocks - len(blocks))])
    gpu_ids = [gpu_id for block in blocks for gpu_id in usable[block]]
    if len(gpu_ids) < need.gpus:
        return None
    return Allocation(blocks=blocks, gpu_ids=gpu_ids[: int(_most(wanted.count, len(gpu_ids)))])


def share_of(host: Instance, allocation: Allocation) -> float:
    return min(1, len(allocation.blocks) / host.blocks)


def fewest_blocks(host: Instance, need: Need) -> int:
    """It takes more where some of the host's GPUs do not suit it."""
    in_each = math.ceil(len(host.hardware.gpus) / host.blocks)
    return max(need.blocks, math.ceil(need.gpus / in_each) if need.gpus else 0)


def fewest_gpus(resources: Resources) -> int:
    """On any host."""
    if not resources.HasField("gpu"):
        return 0
    return resources.gpu.count.min if resources.gpu.HasField("count") else 1


def placement_of(shape: Shape, host: Instance, allocation: Allocation) -> Placement:
    wanted, hardware = shape.resources, host.hardware
    runtime, share = runtime_of(shape, host), share_of(host, allocation)
    return Placement(
        instance_id=host.id,
        instance=host.name,
        fleet=host.fleet,
        runtime=runtime,
        blocks=len(allocation.blocks),
        cpus=min(_most(wanted.cpu.count, max(1, hardware.cpus * share)), hardware.cpus),
        memory=min(_most(wanted.memory, max(wanted.memory.min, hardware.memory * share)), hardware.memory),
        gpu_ids=allocation.gpu_ids,
        gpu_name=next((gpu.name for gpu in hardware.gpus if gpu.id in allocation.gpu_ids), ""),
        internal_ip=host.internal_ip,
        host_mounts=runtime != Runtime.process and not host.rules.forbid_host_mounts,
        account=host.rules.users.get(shape.user, ""),
        volume_ids=volume_choice.chosen(shape, host),
        price=host.price,
        share=share,
        gpu_memory=sum(gpu.memory for gpu in hardware.gpus if gpu.id in allocation.gpu_ids),
        backend=host.backend,
    )


def _size_problem(shape: Shape, host: Instance) -> str:
    wanted, hardware = shape.resources, host.hardware
    if wanted.cpu.arch not in ("", hardware.arch):
        return f"is {hardware.arch}, and the run needs {wanted.cpu.arch}"
    if wanted.cpu.count.min > _cpus_of(host):
        return f"has {count_of(hardware.cpus, 'CPU')}, and the run needs {wanted.cpu.count.min}"
    if wanted.memory.min > _memory_of(host):
        return f"has {format_gb(hardware.memory)} of memory, and the run needs {format_gb(wanted.memory.min)}"
    if wanted.disk.min > (disk := host.rental.disk or hardware.disk):
        return f"has {format_gb(disk)} of disk, and the run needs {format_gb(wanted.disk.min)}"
    return ""


def _cpus_of(host: Instance) -> int:
    return max(host.hardware.cpus, host.rental.offer.cpus)


def _memory_of(host: Instance) -> float:
    """A run must fit what was rented for it."""
    return max(host.hardware.memory * NOMINAL_MEMORY, host.rental.offer.memory)


def _gpus_needed(wanted: GpuRequirement, present: Sequence[Gpu]) -> int | str:
    least = wanted.count.min if wanted.HasField("count") else 1
    if not least and not wanted.total_memory.min:
        return 0
    if not present:
        return "has no GPU"
    has = f"has {len(present)} x {present[0].name} with {format_gb(present[0].memory)}"
    if faulty := sum(bool(gpu.problem) for gpu in present):
        has += f", {faulty} of them faulty"
    if faulty == len(present):
        return has
    suitable = [gpu for gpu in present if _suits(gpu, wanted)]
    if not suitable:
        return f"{has}, which is not the kind of GPU that the run needs"
    each = min(gpu.memory for gpu in suitable)
    count = max(least, math.ceil(wanted.total_memory.min / each))
    if count > _most(wanted.count, count) or not _within(wanted.total_memory, count * each):
        return f"{has}, which cannot add up to the run's `total_memory`"
    return count if count <= len(suitable) else f"{has}, and the run needs {count}"


def _suits(gpu: Gpu, wanted: GpuRequirement) -> bool:
    has, least = gpu.compute_capability, wanted.compute_capability
    return (
        not gpu.problem
        and wanted.vendor in ("", gpu.vendor)
        and (not wanted.names or gpu.name.lower() in map(str.lower, wanted.names))
        and _within(wanted.memory, gpu.memory)
        and (has.major, has.minor) >= (least.major, least.minor)
    )


def _spare_rank(host: Instance, block: int) -> tuple[bool, int]:
    """A job that names no GPU still gets those of its block, so it should not be left with a faulty one."""
    gpus = _gpus_of(host, block)
    return any(gpu.problem for gpu in gpus), len(gpus)


def _gpus_of(host: Instance, block: int) -> Sequence[Gpu]:
    gpus = host.hardware.gpus
    return gpus[block * len(gpus) // host.blocks : (block + 1) * len(gpus) // host.blocks]


def _most(bounds: Any, otherwise: float) -> float:
    return float(bounds.max) if bounds.HasField("max") else otherwise


def _within(bounds: Any, value: float) -> bool:
    return bool(bounds.min <= value <= _most(bounds, value))
