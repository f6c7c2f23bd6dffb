"""Each service's requests over the last minutes, summed over Envoys."""

from collections import Counter, defaultdict, deque
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from moorage.api.proxy.envoy.metrics_pb2 import Histogram
from moorage.api.proxy.v1.traffic_pb2 import Latency, Window
from moorage.wire.replicas import WINDOWS
from moorage_chassis.envoy.names import LATENCY_BOUNDS_MS

# Reports further apart than this have a gap between them.
MAX_GAP = 5.0
HISTORY_STEP = 5


@dataclass
class Counts:
    """Of one second, or of all."""

    at: int = 0
    requests: int = 0
    busy: float = 0
    """In seconds, summed over requests."""
    total_ms: float = 0
    at_most: Counter[int] = field(default_factory=Counter)
    """How many replies took at most each bound, by its index. The index after the last has all."""


class Stats:
    """Times are seconds on a steady clock."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, deque[Counts]] = defaultdict(deque)
        self._heard_since = self._heard_at = float("-inf")
        self.waiting: Counter[str] = Counter()
        self.totals: defaultdict[str, Counts] = defaultdict(Counts)

    def note_report(self, now: float) -> None:
        if now - self._heard_at > MAX_GAP:
            self._heard_since = now
        self._heard_at = now

    def covers(self, seconds: float, now: float) -> bool:
        """Whether reports have come in for so long, so that a lack of requests means something."""
        return now - self._heard_at <= MAX_GAP and now - self._heard_since >= seconds

    def count(self, service_id: str, now: float, *, requests: int = 0, busy: float = 0) -> None:
        for counts in (self._second(service_id, now), self.totals[service_id]):
            counts.requests += requests
            counts.busy += busy

    def time(self, service_id: str, now: float, histogram: Histogram) -> None:
        at_most = dict(enumerate(bucket.cumulative_count for bucket in histogram.bucket))
        for counts in (self._second(service_id, now), self.totals[service_id]):
            counts.total_ms += histogram.sample_sum
            counts.at_most.update(at_most)
            counts.at_most[len(LATENCY_BOUNDS_MS)] += histogram.sample_count

    def load(self, service_id: str, seconds: int, now: float) -> Window:
        """Without its latency."""
        return _load(self._recent(service_id, seconds, now), seconds)

    def windows(self, service_id: str, now: float) -> list[Window]:
        return [_window(self._recent(service_id, seconds, now), seconds) for seconds in WINDOWS]

    def history(self, service_id: str, now: float) -> list[Window]:
        """Only whole spans, at fixed places, so that a chart's past does not change."""
        last = int(now) // HISTORY_STEP
        spans: dict[int, list[Counts]] = {number: [] for number in range(last - max(WINDOWS) // HISTORY_STEP, last)}
        for each in self._seconds.get(service_id, ()):
            spans.get(each.at // HISTORY_STEP, []).append(each)
        return [_window(span, HISTORY_STEP) for span in spans.values()]

    def keep_only(self, service_ids: Container[str]) -> None:
        for service_id in [each for each in self._seconds if each not in service_ids]:
            del self._seconds[service_id], self.totals[service_id]

    def _recent(self, service_id: str, seconds: int, now: float) -> list[Counts]:
        return [each for each in self._seconds.get(service_id, ()) if each.at > now - seconds]

    def _second(self, service_id: str, now: float) -> Counts:
        seconds = self._seconds[service_id]
        if not seconds or seconds[-1].at != int(now):
            seconds.append(Counts(int(now)))
        while seconds[0].at < now - max(WINDOWS) - HISTORY_STEP:
            seconds.popleft()
        return seconds[-1]


def _load(counts: Sequence[Counts], seconds: int) -> Window:
    window = Window(requests=max(0, sum(each.requests for each in counts)))
    window.rps, window.concurrency = window.requests / seconds, sum(each.busy for each in counts) / seconds
    window.length.FromSeconds(seconds)
    return window


def _window(counts: Sequence[Counts], seconds: int) -> Window:
    window = _load(counts, seconds)
    if latency := _latency(counts):
        window.latency.CopyFrom(latency)
    return window


def _latency(seconds: Sequence[Counts]) -> Latency | None:
    *at_most, count = (sum(each.at_most[index] for each in seconds) for index in range(len(LATENCY_BOUNDS_MS) + 1))
    if not count:
        return None

    def percentile(share: float) -> float:
        below, lower = 0, 0.0
        for within, upper in zip(at_most, LATENCY_BOUNDS_MS, strict=True):
            if within >= share * count:
                return lower + (upper - lower) * (share * count - below) / (within - below)
            below, lower = within, upper
        return lower

    mean = sum(each.total_ms for each in seconds) / count
    return Latency(mean=mean, p50=percentile(0.5), p95=percentile(0.95), p99=percentile(0.99))
