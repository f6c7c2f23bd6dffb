"""What follows from samples: rates from two, and a summary from many."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from moorage.api.metrics.v1.agent_pb2 import Frame, GpuUsage, Sample

IDLE_BELOW = 5
MAX_GPUS = 128

_JOBS_START = Sample()


def add_rates(frame: Frame, previous: Frame, max_gap: float) -> None:
    earlier = {sample.attempt_id: sample for sample in previous.samples}
    for sample in frame.samples:
        _drop_nonsense(sample)
        before = earlier.get(sample.attempt_id, _JOBS_START)
        seconds, used = sample.age - before.age, sample.cpu_seconds - before.cpu_seconds
        if seconds > 0 and used >= 0:
            sample.cpu_percent = 100 * used / seconds
        else:  # the counter was reset
            sample.ClearField("cpu_percent")
        idle = sum(gpu.util_percent < IDLE_BELOW and gpu.HasField("util_percent") for gpu in sample.gpus)
        sample.idle_gpu_seconds = idle * seconds if 0 < seconds <= max_gap else 0


def _drop_nonsense(sample: Sample) -> None:
    del sample.gpus[MAX_GPUS:]
    for gpu in sample.gpus:
        if not 0 <= gpu.util_percent <= 100:
            gpu.ClearField("util_percent")


def summary_of(frames: Iterable[Frame]) -> Frame:
    by_job: defaultdict[str, list[Sample]] = defaultdict(list)
    for frame in frames:
        for sample in frame.samples:
            by_job[sample.attempt_id].append(sample)
    return Frame(samples=map(_merged, by_job.values()))


def _merged(samples: Sequence[Sample]) -> Sample:
    """Memory keeps its peak, since that is what a job must have room for."""
    percents = [sample.cpu_percent for sample in samples if sample.HasField("cpu_percent")]
    merged = Sample(
        attempt_id=samples[-1].attempt_id,
        cpu_seconds=samples[-1].cpu_seconds,
        cpu_percent=fmean(percents) if percents else None,
        memory=max(sample.memory for sample in samples),
        working_set=max(sample.working_set for sample in samples),
    )
    by_number: defaultdict[int, list[GpuUsage]] = defaultdict(list)
    for gpu in (gpu for sample in samples for gpu in sample.gpus):
        by_number[gpu.number].append(gpu)
    for number, readings in sorted(by_number.items()):
        percents = [gpu.util_percent for gpu in readings if gpu.HasField("util_percent")]
        merged.gpus.add(
            number=number,
            util_percent=fmean(percents) if percents else None,
            memory_usage_bytes=max(gpu.memory_usage_bytes for gpu in readings),
            memory_total_bytes=readings[-1].memory_total_bytes,
        )
    return merged
