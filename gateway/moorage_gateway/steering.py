"""What lets the proxy service steer an Envoy, and the whole bootstrap of one that has joined."""

import socket
import uuid
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from moorage.wire.channels import OWN_NAME
from moorage_chassis.envoy import names
from moorage_gateway.parts import TUNNELS_NAME, Json, cluster, extension, socket_addresses, upstream_tls

# The API must come up whether or not the proxy service does.
FROM_PROXY_WITHOUT_WAITING = {"ads": {}, "initial_fetch_timeout": "0.001s"}
RECONNECT = {"retry_back_off": {"base_interval": "0.05s", "max_interval": "0.5s"}}
PING_AFTER = timedelta(seconds=20)
METRICS_AT_ONCE = 4000
# For the patterns that list members and revoked tokens. No user's text is in any pattern.
RUNTIME = {"re2.max_program_size.error_level": 1 << 20, "re2.max_program_size.warn_level": 1 << 20}


def steered(resources: Json, credential: str, listening: Mapping[str, Any], *more_stats: str) -> Json:
    def proxy(**options: Any) -> Json:
        return {
            "envoy_grpc": {"cluster_name": names.PROXY_CLUSTER, "authority": "moorage", **options},
            "initial_metadata": [{"key": "authorization", "value": f"Bearer {credential}"}],
        }

    streams = [proxy(retry_policy=RECONNECT)]
    sink = extension(
        "proxy",
        "config.metrics.v3.MetricsServiceConfig",
        grpc_service=proxy(),
        report_counters_as_deltas=True,
        histogram_emit_mode="HISTOGRAM",
        batch_size=METRICS_AT_ONCE,
    )
    return {
        "node": {"id": str(uuid.uuid4()), "cluster": socket.gethostname(), "metadata": dict(listening)},
        "static_resources": resources,
        "dynamic_resources": {
            "ads_config": {"api_type": "DELTA_GRPC", "grpc_services": streams, "set_node_on_first_message_only": True},
            "cds_config": FROM_PROXY_WITHOUT_WAITING,
            "lds_config": FROM_PROXY_WITHOUT_WAITING,
        },
        "cluster_manager": {"load_stats_config": {"api_type": "GRPC", "grpc_services": streams}},
        "bootstrap_extensions": [extension("tunnels", "extensions.bootstrap.internal_listener.v3.InternalListener")],
        "layered_runtime": {"layers": [{"name": "static", "static_layer": RUNTIME}]},
        "stats_config": _statistics(more_stats),
        "stats_sinks": [sink],
        "stats_flush_interval": f"{names.REPORT_EVERY}s",
    }


def joined(config: Mapping[str, Any]) -> Json:
    ca, place = {"inline_string": config["ca"]}, socket_addresses(config["server"])
    api = cluster(names.PROXY_CLUSTER, place, is_http2=True, pings=PING_AFTER)
    tunnels = cluster(names.RELAY_CLUSTER, place, is_http2=False)  # HTTP/2 loses the last bytes of a slow one
    clusters = [
        _looked_up(api, upstream_tls(OWN_NAME, ca, "h2") if config["tls"] else None),
        _looked_up(tunnels, upstream_tls(OWN_NAME, ca, "http/1.1", asked_for=TUNNELS_NAME)),
    ]
    return steered({"clusters": clusters}, config["credential"], config["listening"])


def _statistics(more: Iterable[str]) -> Json:
    """Envoy would otherwise keep a hundred for each cluster."""
    counted = [*names.TRIES, names.RETRIES, *names.UNDER_WAY, names.LATENCY]
    patterns = [
        rf"cluster\.{prefix}[^.]*\.{name}"
        for prefix, kept in ((names.SERVICE_PREFIX, counted), (names.REACH_PREFIX, [names.HEALTHY]))
        for name in kept
    ]
    return {
        "use_all_default_tags": False,
        "stats_matcher": {
            "inclusion_list": {"patterns": [{"safe_regex": {"regex": each}} for each in (*patterns, *more)]}
        },
        "histogram_bucket_settings": [{"match": {"suffix": names.LATENCY}, "buckets": names.LATENCY_BOUNDS_MS}],
    }


def _looked_up(server: Json, tls: Json | None) -> Json:
    return {**server, "type": "LOGICAL_DNS", "dns_lookup_family": "V4_PREFERRED", "transport_socket": tls}
