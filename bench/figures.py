"""What a benchmark reports."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

MB = 1 << 20


class Figure(NamedTuple):
    measure: str
    text: str
    margin: float | None = None
    """How many times better than its target it is. Below 1 it has missed it."""

    def __str__(self) -> str:
        verdict = "" if self.margin is None else ": met" if self.margin >= 1 else ": MISSED"
        return f"{self.measure:<62} {self.text}{verdict}"


Figures = Iterator[Figure]


def at_most(measure: str, value: float, limit: float, unit: str, note: str = "") -> Figure:
    return Figure(measure, _text(value, unit, note, f"at most {number(limit)}"), limit / value)


def at_least(measure: str, value: float, limit: float, unit: str, note: str = "") -> Figure:
    return Figure(measure, _text(value, unit, note, f"at least {number(limit)}"), value / limit)


def skipped(measure: str, missing: Sequence[str]) -> Figure:
    return Figure(measure, f"skipped, for want of {', '.join(missing)}")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def spread(milliseconds: Sequence[float]) -> str:
    return f"median {number(statistics.median(milliseconds))} ms, p95 {number(percentile(milliseconds, 95))} ms"


def timed_ms(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return (perf_counter() - began) * 1000


def _text(value: float, unit: str, note: str, target: str) -> str:
    return f"{number(value)} {unit}{f' ({note})' * bool(note)}; target {target}"
