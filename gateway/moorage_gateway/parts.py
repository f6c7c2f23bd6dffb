"""Pieces of a bootstrap. It is plain JSON, since loading Envoy's messages would take most of the server's start."""

from datetime import timedelta
from typing import Any

from moorage_chassis.envoy.limits import CONNECTION_WINDOW, MAX_STREAMS, STREAM_WINDOW

Json = dict[str, Any]

NEVER = "0s"
PAGES_CLUSTER = "pages"
"""The console's HTTP server."""
_UPSTREAM_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"


def seconds(span: timedelta) -> str:
    return f"{span.total_seconds():g}s"


def extension(name: str, kind: str, **fields: Any) -> Json:
    return {"name": name, "typed_config": _packed(f"envoy.{kind}", **fields)}


def tcp_address(host: str, port: int) -> Json:
    return {"socket_address": {"address": host, "port_value": port}}


def http2(streams: int, pings: timedelta | None) -> Json:
    return {
        "max_concurrent_streams": streams,
        "connection_keepalive": pings and dict.fromkeys(("interval", "timeout"), seconds(pings)),
        "initial_stream_window_size": STREAM_WINDOW,
        "initial_connection_window_size": CONNECTION_WINDOW,
    }


def cluster(name: str, address: Json, *, is_http2: bool, pings: timedelta | None = None) -> Json:
    streams = {"http2_protocol_options": http2(CONNECTION_WINDOW // STREAM_WINDOW, pings)}
    options = _packed(_UPSTREAM_OPTIONS, explicit_http_config=streams if is_http2 else {"http_protocol_options": {}})
    limits = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests", "max_retries"), MAX_STREAMS)
    return {
        "name": name,
        "load_assignment": {
            "cluster_name": name,
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address}}]}],
        },
        "typed_extension_protocol_options": {_UPSTREAM_OPTIONS: options},
        "circuit_breakers": {"thresholds": [limits]},
    }


def _packed(kind: str, **fields: Any) -> Json:
    return {"@type": f"type.googleapis.com/{kind}", **fields}
