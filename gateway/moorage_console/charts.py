"""Series for static/chart.js to draw."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from moorage.api.metrics.v1.metrics_pb2 import JobMetrics
from moorage.api.proxy.v1.traffic_pb2 import Window

MAX_POINTS = 240

Values = Sequence[float | None]


class Chart(NamedTuple):
    title: str
    unit: str
    """`percent`, `bytes`, `ms`, `dollars` or `number`."""
    times: Values
    """In seconds since 1970."""
    series: dict[str, Values]
    ceiling: float = 0
    """The axis reaches at least this."""
    bars: bool = False
    """A stacked bar for each day."""


def of_job(metrics: JobMetrics) -> Iterator[Chart]:
    """Several points are summed up as the server does it: the mean of a use, and the peak of a memory."""
    points = metrics.points
    times = _thinned([point.time.ToMilliseconds() / 1000 for point in points], max)
    gpus = [{gpu.number: gpu for gpu in point.gpus} for point in points]
    if numbers := sorted({number for each in gpus for number in each}):
        use, memory = dict[str, Values](), dict[str, Values]()
        for number in numbers:
            own = [each.get(number) for each in gpus]
            percents = [gpu.util_percent if gpu and gpu.HasField("util_percent") else None for gpu in own]
            use[f"GPU {number}"] = _thinned(percents, fmean)
            memory[f"GPU {number}"] = _thinned([gpu.memory_usage_bytes if gpu else None for gpu in own], max)
        yield Chart("GPU use", "percent", times, use, 100)
        yield Chart("GPU memory", "bytes", times, memory, metrics.gpu_memory_total_bytes / max(1, metrics.gpu_count))
    if points:
        cpu = [point.cpu_usage_percent if point.HasField("cpu_usage_percent") else None for point in points]
        yield Chart("CPU use", "percent", times, {"Of one core": _thinned(cpu, fmean)}, 100)
        working_set = _thinned([point.memory_working_set_bytes for point in points], max)
        yield Chart("Memory", "bytes", times, {"Working set": working_set})


def of_traffic(history: Sequence[Window]) -> Iterator[Chart]:
    now = int(time.time())
    times = [now - now % each.length.seconds - at * each.length.seconds for at, each in enumerate(history)][::-1]
    yield Chart("Requests a second", "number", times, {"Requests": [each.rps for each in history]}, 1)
    latencies: dict[str, Values] = {
        name: [round(getattr(each.latency, name), 2) if each.HasField("latency") else None for each in history]
        for name in ("p50", "p95", "p99")
    }
    yield Chart("Latency", "ms", times, latencies, 10)
    yield Chart("Under way", "number", times, {"Requests": [round(each.concurrency, 3) for each in history]}, 1)


def _thinned(values: Values, summary: Callable[[list[float]], float]) -> Values:
    step = max(1, math.ceil(len(values) / MAX_POINTS))
    groups = ([each for each in values[at : at + step] if each is not None] for at in range(0, len(values), step))
    return [round(summary(group), 2) if group else None for group in groups]
