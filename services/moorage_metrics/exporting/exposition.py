"""Prometheus's text format, for more series than the library writes in a scrape's time.

Nearly all of that time goes to labels, which a job's series share. So the library writes each set of labels once, and
lines are put together from those.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.utils import floatToGoString

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LINES_IN_PIECE = 2000


@dataclass
class Family:
    name: str
    type: str
    help: str
    values: dict[tuple[str, str], float] = field(default_factory=dict)
    """By the series' name and its written labels, so that none can come twice."""

    def set(self, labels: str, value: float, name: str = "") -> None:
        self.values[name or self.name, labels] = value

    def pieces(self) -> Iterator[bytes]:
        text = self.help.replace("\\", "\\\\").replace("\n", "\\n")
        yield f"# HELP {self.name} {text}\n# TYPE {self.name} {self.type}\n".encode()
        lines = (f"{name}{{{labels}}} {_number(value)}\n" for (name, labels), value in self.values.items())
        while piece := "".join(islice(lines, LINES_IN_PIECE)):
            yield piece.encode()


def written(label_sets: Iterable[Mapping[str, str]]) -> list[str]:
    """Each as it stands between the braces."""
    metric = Metric("x", "", "gauge")
    for labels in label_sets:
        metric.add_sample("x", dict(labels), 0)
    lines = generate_latest(_Only(metric)).decode().split("\n")[2:-1]
    return [line.partition("{")[2].rpartition("}")[0] for line in lines]


class _Only(CollectorRegistry):
    def __init__(self, metric: Metric) -> None:
        super().__init__()
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else floatToGoString(value)  # type: ignore[no-untyped-call]
