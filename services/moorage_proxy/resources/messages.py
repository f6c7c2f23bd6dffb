"""Envoy messages that several resources have. Importing this takes a second and tens of megabytes."""

from datetime import timedelta
from typing import Any

from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.endpoint import v3 as endpoint
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.extensions.filters.listener.tls_inspector import v3 as sni
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls
from envoy_data_plane.envoy.extensions.upstreams.http import v3 as upstream
from envoy_data_plane.google.protobuf import Any as Packed

from moorage_chassis.envoy.limits import CONNECTION_WINDOW, MAX_STREAMS, STREAM_WINDOW
from moorage_chassis.envoy.names import PROXY_CLUSTER

NEVER = timedelta(0)
NO_LIMITS = cluster.CircuitBreakers(
    thresholds=[
        cluster.CircuitBreakersThresholds(
            max_connections=MAX_STREAMS,
            max_pending_requests=MAX_STREAMS,
            max_requests=MAX_STREAMS,
            max_retries=MAX_STREAMS,
        )
    ]
)


def tcp_address(host: str, port: int) -> core.Address:
    return core.Address(socket_address=core.SocketAddress(address=host, port_value=port))


def internal_address(listener_name: str, endpoint_id: str = "") -> core.Address:
    inner = core.EnvoyInternalAddress(server_listener_name=listener_name, endpoint_id=endpoint_id)
    return core.Address(envoy_internal_address=inner)


def only_endpoint(name: str, address: core.Address) -> endpoint.ClusterLoadAssignment:
    own = endpoint.LbEndpoint(endpoint=endpoint.Endpoint(address=address))
    return endpoint.ClusterLoadAssignment(
        cluster_name=name, endpoints=[endpoint.LocalityLbEndpoints(lb_endpoints=[own])]
    )


def http2(streams: int, pings: timedelta | None = None) -> core.Http2ProtocolOptions:
    return core.Http2ProtocolOptions(
        max_concurrent_streams=streams,
        connection_keepalive=core.KeepaliveSettings(interval=pings, timeout=pings) if pings else None,
        initial_stream_window_size=STREAM_WINDOW,
        initial_connection_window_size=CONNECTION_WINDOW,
    )


def upstream_protocol(
    *, is_http2: bool, kept: core.HttpProtocolOptions | None = None, pings: timedelta | None = None
) -> dict[str, Packed]:
    version = upstream.HttpProtocolOptionsExplicitHttpConfig(http_protocol_options=core.Http1ProtocolOptions())
    if is_http2:
        streams = http2(CONNECTION_WINDOW // STREAM_WINDOW, pings)
        version = upstream.HttpProtocolOptionsExplicitHttpConfig(http2_protocol_options=streams)
    options = upstream.HttpProtocolOptions(explicit_http_config=version, common_http_protocol_options=kept)
    return {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": Packed.pack(options)}


def downstream_tls(**certificate: Any) -> core.TransportSocket:
    context = tls.CommonTlsContext(alpn_protocols=["h2", "http/1.1"], **certificate)
    return core.TransportSocket(
        name="tls", typed_config=Packed.pack(tls.DownstreamTlsContext(common_tls_context=context))
    )


def tls_from_files(chain: str, key: str) -> core.TransportSocket:
    certificate = tls.TlsCertificate(
        certificate_chain=core.DataSource(filename=chain), private_key=core.DataSource(filename=key)
    )
    return downstream_tls(tls_certificates=[certificate])


def tls_inspector() -> listener.ListenerFilter:
    return listener.ListenerFilter(name="sni", typed_config=Packed.pack(sni.TlsInspector()))


def proxy_service(credential: str) -> core.GrpcService:
    return core.GrpcService(
        envoy_grpc=core.GrpcServiceEnvoyGrpc(cluster_name=PROXY_CLUSTER, authority="moorage"),
        initial_metadata=[core.HeaderValue(key="authorization", value=f"Bearer {credential}")],
    )


def from_proxy(patience: timedelta = NEVER) -> core.ConfigSource:
    """By default, whatever needs such a resource waits for it without limit."""
    return core.ConfigSource(ads=core.AggregatedConfigSource(), initial_fetch_timeout=patience)
