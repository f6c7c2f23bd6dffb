"""Services' traffic, as Prometheus knows it."""

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage_chassis.envoy.names import LATENCY_BOUNDS_MS
from moorage_proxy.stats import Counts
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.tally import Tally

_LABELS = ("project", "service")
# Every third of Envoy's bounds, from 3 ms to 5 minutes.
_BUCKETS = range(3, len(LATENCY_BOUNDS_MS) - 2, 3)


async def count(surveyor: Surveyor, tally: Tally) -> list[Metric]:
    requests = CounterMetricFamily(
        "moorage_service_requests", "Requests that reached or should have reached a replica.", labels=_LABELS
    )
    latency = HistogramMetricFamily("moorage_service_request_seconds", "Time to the end of a reply.", labels=_LABELS)
    in_flight, waiting, desired, serving = (
        GaugeMetricFamily(f"moorage_service_{name}", text, labels=_LABELS)
        for name, text in (
            ("requests_in_flight", "Requests under way."),
            ("requests_waiting", "Those that wait for a first ready replica."),
            ("replicas_desired", "Replicas that it should have."),
            ("replicas_serving", "Replicas that get requests."),
        )
    )
    for service_id, site in (surveyor.landscape.sites if surveyor.landscape else {}).items():
        labels, totals = (site.record.project, site.record.name), tally.stats.totals.get(service_id, Counts())
        buckets = [(str(LATENCY_BOUNDS_MS[index] / 1000), totals.at_most[index]) for index in _BUCKETS]
        requests.add_metric(labels, max(0, totals.requests))
        latency.add_metric(labels, [*buckets, ("+Inf", totals.at_most[len(LATENCY_BOUNDS_MS)])], totals.total_ms / 1000)
        in_flight.add_metric(labels, tally.in_flight(service_id))
        waiting.add_metric(labels, tally.stats.waiting[service_id])
        desired.add_metric(labels, sum(group.desired for group in site.record.groups))
        serving.add_metric(labels, sum(each.phase == ReplicaPhase.serving for each in site.record.replicas))
    return [requests, latency, in_flight, waiting, desired, serving]
