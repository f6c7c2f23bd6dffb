"""What is believed of a host's report. Anyone who has a project can join a host, and all projects share a scheduler."""

from moorage.api.instances.v1.fleets_pb2 import Hardware
from moorage.wire.fleet_rules import MAX_BLOCKS
from moorage.wire.messages import copy_of

MAX_GPUS = 1024
LEAST_MEMORY, MOST_GB = 0.001, 1e9


def within_reason(reported: Hardware) -> Hardware:
    hardware = copy_of(reported)
    hardware.cpus = min(max(hardware.cpus, 1), MAX_BLOCKS)
    hardware.memory = _size(hardware.memory, LEAST_MEMORY)
    hardware.disk, hardware.shm_size = _size(hardware.disk), _size(hardware.shm_size)
    del hardware.gpus[MAX_GPUS:]
    for gpu in hardware.gpus:
        gpu.memory, gpu.problem = _size(gpu.memory), gpu.problem.replace("\0", "")
    return hardware


def _size(gigabytes: float, least: float = 0) -> float:
    return gigabytes if least <= gigabytes <= MOST_GB else least
