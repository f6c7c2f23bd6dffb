"""The clusters through which Envoy reaches the services."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from moorage_chassis.envoy.names import RELAY_CLUSTER
from moorage_chassis.rpc import addresses
from moorage_chassis.rpc.peers import ACCEPTING, PING_SECONDS, SERVICES_NAME
from moorage_gateway.parts import PAGES_CLUSTER, Json, cluster, extension, socket_addresses, upstream_tls

# Only where the request cannot have been seen, and on another replica.
RETRY = {
    "retry_on": "connect-failure,refused-stream,reset-before-request",
    "num_retries": 3,
    "retry_host_predicate": [
        extension("others", "extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate"),
    ],
    "host_selection_retry_max_attempts": 3,
}
_CHECK = {
    "timeout": "3s",
    "interval": "1s",
    "no_traffic_interval": "1s",
    "unhealthy_threshold": 1,
    "healthy_threshold": 1,
}
# Any answer will do. The relay refuses what is no tunnel.
_ANSWERS = {"http_health_check": {"path": "/", "expected_statuses": [{"start": 200, "end": 500}]}}


def upstream(name: str, address: str, identity: Mapping[str, Any] | None) -> Json:
    is_grpc = name not in (RELAY_CLUSTER, PAGES_CLUSTER)
    if addresses.is_socket(address):
        return cluster(name, socket_addresses(address), is_http2=is_grpc)
    check = {"grpc_health_check": {"service_name": ACCEPTING}} if is_grpc else _ANSWERS
    tls = identity and upstream_tls(
        SERVICES_NAME, {"filename": identity["ca"]}, "h2" if is_grpc else "http/1.1", identity["own"]
    )
    return {
        **cluster(name, socket_addresses(address), is_http2=is_grpc, pings=timedelta(seconds=PING_SECONDS)),
        "type": "STRICT_DNS",
        "dns_lookup_family": "V4_PREFERRED",
        "dns_refresh_rate": "1s",
        "connect_timeout": "2s",
        "health_checks": [{**_CHECK, **check}],
        "ignore_health_on_host_removal": True,
        # By default it would use the sick again as soon as they are more than half.
        "common_lb_config": {"healthy_panic_threshold": {"value": 1}, "update_merge_window": "0s"},
        "transport_socket": tls,
    }
