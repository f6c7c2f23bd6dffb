"""Shares out what hosts and volumes cost. Times are seconds since 1970."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from moorage.api.ledger.v1.costs_pb2 import CostKey, CostKind

HOUR = 3600
DAY = 86400


class Tenure(NamedTuple):
    resource_id: str
    volume: str
    fleet: str
    backend: str
    price: float
    gpus: int
    start: float
    end: float


class Holding(NamedTuple):
    instance_id: str
    run_id: str
    run: str
    user: str
    share: float
    gpus: int
    start: float
    end: float
    idle: Mapping[float, float]
    """Idle GPU-seconds, by the start of their hour."""


class Line(NamedTuple):
    kind: CostKind.ValueType
    run_id: str = ""
    run: str = ""
    volume: str = ""
    user: str = ""
    fleet: str = ""
    backend: str = ""
    day: str = ""


@dataclass(slots=True)
class Amount:
    cost: float = 0
    gpu_hours: float = 0
    idle_gpu_hours: float = 0

    def add(self, cost: float, gpu_hours: float, idle_gpu_hours: float) -> None:
        self.cost += cost
        self.gpu_hours += gpu_hours
        self.idle_gpu_hours += idle_gpu_hours


@dataclass(frozen=True)
class Question:
    keys: Collection[CostKey.ValueType]
    start: float
    end: float
    utc_offset: float = 0

    def pieces(self, start: float, end: float) -> Iterator[tuple[str, float, float]]:
        """What it asks about of that time, day by day if it tells days apart."""
        start, end = max(start, self.start), min(end, self.end)
        while start < end:
            if CostKey.COST_KEY_DAY not in self.keys:
                yield "", start, end
                return
            number = int((start + self.utc_offset) // DAY)
            midnight = (number + 1) * DAY - self.utc_offset
            yield (date(1970, 1, 1) + timedelta(number)).isoformat(), start, min(end, midnight)
            start = midnight


def share_out(tenures: Iterable[Tenure], holdings: Iterable[Holding], question: Question) -> dict[Line, Amount]:
    """What no holding takes of a host is idle."""
    lines: defaultdict[Line, Amount] = defaultdict(Amount)
    by_host: defaultdict[str, list[Holding]] = defaultdict(list)
    for holding in holdings:
        by_host[holding.instance_id].append(holding)
    by_run, by_user = CostKey.COST_KEY_RUN in question.keys, CostKey.COST_KEY_USER in question.keys
    for tenure in tenures:
        fleet = tenure.fleet * (CostKey.COST_KEY_FLEET in question.keys)
        backend = tenure.backend * (CostKey.COST_KEY_BACKEND in question.keys)
        kind = CostKind.COST_KIND_VOLUMES if tenure.volume else CostKind.COST_KIND_IDLE
        rest = {}
        for day, start, end in question.pieces(tenure.start, tenure.end):
            hours = (end - start) / HOUR
            rest[day] = lines[Line(kind, volume=tenure.volume * by_run, fleet=fleet, backend=backend, day=day)]
            rest[day].add(tenure.price * hours, tenure.gpus * hours, tenure.gpus * hours)
        for holding in by_host.get(tenure.resource_id, ()):
            run_id, run, user = holding.run_id * by_run, holding.run * by_run, holding.user * by_user
            for day, start, end in question.pieces(max(tenure.start, holding.start), min(tenure.end, holding.end)):
                hours = (end - start) / HOUR
                cost, gpu_hours = tenure.price * holding.share * hours, min(holding.gpus, tenure.gpus) * hours
                line = Line(CostKind.COST_KIND_RUNS, run_id, run, "", user, fleet, backend, day)
                lines[line].add(cost, gpu_hours, min(gpu_hours, _idle_hours(holding, start, end)))
                rest[day].add(-cost, -gpu_hours, -gpu_hours)
    return lines


def _idle_hours(holding: Holding, start: float, end: float) -> float:
    """An hour's idle time is taken to be spread evenly over the job's part of that hour."""
    seconds = 0.0
    for hour in range(int(start // HOUR) * HOUR, int(end) + 1, HOUR) if holding.idle else ():
        held = min(hour + HOUR, holding.end) - max(hour, holding.start)
        if held > 0:
            seconds += holding.idle.get(hour, 0) * (min(hour + HOUR, end) - max(hour, start)) / held
    return seconds / HOUR
