"""Reads Envoys' reports."""

from collections.abc import Mapping

from moorage.api.proxy.envoy.metrics_pb2 import Metric, StreamMetricsMessage
from moorage_chassis.envoy import names
from moorage_chassis.envoy.credentials import OWN_ENVOY
from moorage_proxy.landscape import HOST_CHECK, PORT_CHECK, Site, check_name
from moorage_proxy.stats import Stats
from moorage_proxy.steering.envoys import Envoy, Envoys

MOST = 10**9


class Tally:
    def __init__(self, envoys: Envoys) -> None:
        self._envoys = envoys
        self._sites: Mapping[str, Site] = {}
        self.stats = Stats()

    def in_flight(self, service_id: str) -> int:
        routed = sum(sum(envoy.under_way.get(service_id, {}).values()) for envoy in self._envoys)
        return routed + self.stats.waiting[service_id]

    def read(self, envoy: Envoy, report: StreamMetricsMessage, sites: Mapping[str, Site], now: float) -> bool:
        """Returns whether it has news of which replicas the Envoy reaches."""
        earlier = dict(envoy.checks)
        for family in report.envoy_metrics:
            cluster, _, statistic = family.name.removeprefix("cluster.").partition(".")
            site = sites.get(cluster.removeprefix(names.SERVICE_PREFIX).partition("_")[0])
            for metric in family.metric:
                if statistic == names.HEALTHY:
                    envoy.checks[cluster] = bool(metric.gauge.value)
                elif site and site.is_served_by(envoy.credential_id):
                    self._add(envoy, site.record.id, family.name, statistic, metric, now)
        if envoy.credential_id == OWN_ENVOY:
            self.stats.note_report(now)
        return earlier != envoy.checks

    def keep_only(self, sites: Mapping[str, Site]) -> None:
        if sites is self._sites:
            return
        self._sites = sites
        self.stats.keep_only(sites)
        replicas = (replica for site in sites.values() for replica in site.record.replicas)
        checks = {check_name(replica, check) for replica in replicas for check in (HOST_CHECK, PORT_CHECK)}
        for envoy in self._envoys:
            envoy.checks = {name: passes for name, passes in envoy.checks.items() if name in checks}
            envoy.under_way = {
                key: {name: count for name, count in gauges.items() if name.split(".")[1] in sites[key].clusters}
                for key, gauges in envoy.under_way.items()
                if key in sites
            }

    def _add(self, envoy: Envoy, service_id: str, name: str, statistic: str, metric: Metric, now: float) -> None:
        if statistic in names.UNDER_WAY:
            envoy.under_way.setdefault(service_id, {})[name] = count = _count(metric.gauge.value)
            if count:
                self.stats.count(service_id, now, busy=count * names.REPORT_EVERY)
        elif metric.histogram.sample_count:
            self.stats.time(service_id, now, metric.histogram)
        elif count := _count(metric.counter.value):
            self.stats.count(service_id, now, requests=-count if statistic == names.RETRIES else count)


def _count(reported: float) -> int:
    """A joined Envoy may send any double."""
    return int(reported) if 0 <= reported <= MOST else 0
