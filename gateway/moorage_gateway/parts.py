"""Pieces of a bootstrap. It is plain JSON, since loading Envoy's messages would take most of the server's start."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from moorage_chassis.envoy.limits import CONNECTION_WINDOW, MAX_STREAMS, STREAM_WINDOW
from moorage_chassis.rpc import addresses

Json = dict[str, Any]

NEVER = "0s"
# What a joined Envoy asks for in TLS, to reach the part of the API's port that takes tunnels.
TUNNELS_NAME = "tunnels.moorage.internal"
PAGES_CLUSTER = "pages"
"""The console's HTTP server."""
_UPSTREAM_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"


def seconds(span: timedelta) -> str:
    return f"{span.total_seconds():g}s"


def extension(name: str, kind: str, **fields: Any) -> Json:
    return {"name": name, "typed_config": _packed(f"envoy.{kind}", **fields)}


def tcp_address(host: str, port: int) -> Json:
    return {"socket_address": {"address": host, "port_value": port}}


def socket_addresses(address: str) -> list[Json]:
    if addresses.is_socket(address):
        return [{"pipe": {"path": address.removeprefix(addresses.SOCKET)}}]
    return [tcp_address(*place) for place in addresses.places(address)]


def certificate(chain: str, key: str) -> Json:
    return {"certificate_chain": {"filename": chain}, "private_key": {"filename": key}}


def upstream_tls(name: str, ca: Json, protocol: str, own: str = "", *, asked_for: str = "") -> Json:
    """It trusts only that CA's certificate for `name`. `own` is a file with a key and its certificate."""
    trust = {"trusted_ca": ca, "match_typed_subject_alt_names": [{"san_type": "DNS", "matcher": {"exact": name}}]}
    context = {
        "validation_context": trust,
        "alpn_protocols": [protocol],
        "tls_certificates": [certificate(own, own)] if own else [],
    }
    return extension(
        "tls",
        "extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        sni=asked_for or name,
        common_tls_context=context,
    )


def http2(streams: int, pings: timedelta | None) -> Json:
    return {
        "max_concurrent_streams": streams,
        "connection_keepalive": pings and dict.fromkeys(("interval", "timeout"), seconds(pings)),
        "initial_stream_window_size": STREAM_WINDOW,
        "initial_connection_window_size": CONNECTION_WINDOW,
    }


def cluster(name: str, places: Sequence[Json], *, is_http2: bool, pings: timedelta | None = None) -> Json:
    streams = {"http2_protocol_options": http2(CONNECTION_WINDOW // STREAM_WINDOW, pings)}
    options = _packed(_UPSTREAM_OPTIONS, explicit_http_config=streams if is_http2 else {"http_protocol_options": {}})
    limits = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests", "max_retries"), MAX_STREAMS)
    return {
        "name": name,
        "load_assignment": {
            "cluster_name": name,
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": place}} for place in places]}],
        },
        "typed_extension_protocol_options": {_UPSTREAM_OPTIONS: options},
        "circuit_breakers": {"thresholds": [limits]},
    }


def _packed(kind: str, **fields: Any) -> Json:
    return {"@type": f"type.googleapis.com/{kind}", **fields}
