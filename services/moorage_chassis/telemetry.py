"""What a service counts and logs about itself."""

import logging
from collections.abc import Awaitable, Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from pythonjsonlogger.json import JsonFormatter

from moorage.api.common.v1.diagnostics_pb2 import Family, ReadMetricsRequest, ReadMetricsResponse
from moorage_chassis.tracing import Tracing

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)

Census = Callable[[], Awaitable[Iterable[Metric]]]
"""Counts a service's resources when it is scraped."""


class Telemetry:
    def __init__(self, tracing: Tracing) -> None:
        self.tracing = tracing
        self.census: Census | None = None
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("moorage_rpc", "Finished calls.", ["method", "code"], registry=registry)
        self.request_seconds = Histogram(
            "moorage_rpc_seconds", "Time to answer a unary call.", ["method"], registry=registry, buckets=BUCKETS
        )
        self.reconcile_seconds = Histogram(
            "moorage_reconcile_seconds", "Time of one pass.", ["loop"], registry=registry, buckets=BUCKETS
        )
        self.reconcile_lag = Histogram(
            "moorage_reconcile_lag_seconds",
            "Time from a change, or from when a pass was due, to that pass.",
            ["loop"],
            registry=registry,
            buckets=BUCKETS,
        )
        self.reconcile_errors = Counter("moorage_reconcile_errors", "Failed passes.", ["loop"], registry=registry)

    async def read_metrics(self, request: ReadMetricsRequest, caller: object) -> ReadMetricsResponse:
        metrics = [*self.registry.collect(), *(await self.census() if self.census else ())]
        return ReadMetricsResponse(families=map(_family_of, metrics))


def _family_of(metric: Metric) -> Family:
    family = Family(
        name=metric.name + "_total" * (metric.type == "counter"), type=metric.type, help=metric.documentation
    )
    for sample in metric.samples:
        if sample.name != f"{metric.name}_created":
            family.series.add(name=sample.name, labels=sample.labels, value=sample.value)
    return family


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # gRPC logs an error with a traceback whenever a caller hangs up just before its reply.
    logging.getLogger("grpc._cython.cygrpc").addFilter(lambda record: "ExecuteBatchError" not in record.getMessage())
