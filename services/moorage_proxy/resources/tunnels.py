"""How Envoy opens a tunnel, and what a request meets in one that cannot open.

To Envoy a tunnel is connected from the start, so only an answer can tell it that a request is unseen. A tunnel that
the relay does not open therefore leads to a dead end inside Envoy, which gives that answer.
"""

from datetime import timedelta
from typing import Any

from envoy_data_plane.envoy.config.accesslog import v3 as when
from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.clusters.composite import v3 as composite
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.filters.network.tcp_proxy import v3 as tcp_proxy
from envoy_data_plane.google.protobuf import Any as Packed

from moorage_chassis.envoy.names import RELAY_CLUSTER
from moorage_proxy.resources import filters, messages
from moorage_proxy.resources.packing import NAMESPACE, cached_few, resource
from moorage_proxy.steering.snapshot import Kind, Resource

# In the order in which a connection passes them.
ENTRANCE, JUNCTION, EXITS, DEAD_END = "tunnels", "junction", "exits", "dead_end"
UNREACHED_HEADER = "x-moorage-unreached"


@cached_few
def resources(credential: str) -> tuple[Resource, ...]:
    clusters = (_cluster_of(JUNCTION), _exits(), _cluster_of(DEAD_END))
    return (
        *(resource(Kind.CLUSTER, each.name, each) for each in clusters),
        _internal_listener(DEAD_END, _dead_end()),
        _internal_listener(JUNCTION, _junction()),
        _internal_listener(ENTRANCE, _entrance(credential)),
    )


def _entrance(credential: str) -> tcp_proxy.TcpProxy:
    """Turns a connection to a replica into a CONNECT request."""
    tunnelling = tcp_proxy.TcpProxyTunnelingConfig(
        hostname=f"%DYNAMIC_METADATA({NAMESPACE}:attempt)%:1",
        headers_to_add=[filters.header("authorization", f"Bearer {credential}")],
    )
    return tcp_proxy.TcpProxy(
        stat_prefix=ENTRANCE, cluster=JUNCTION, tunneling_config=tunnelling, idle_timeout=messages.NEVER
    )


def _junction() -> http.HttpConnectionManager:
    """The entrance cannot take the exits in turn by itself: it numbers its tries from 0, and that cluster from 1."""
    once_more = route.RetryPolicy(
        retry_on="5xx,retriable-status-codes",
        retriable_status_codes=[403],
        retry_back_off=route.RetryPolicyRetryBackOff(base_interval=timedelta(milliseconds=1)),
    )
    onwards = [route.RouteActionUpgradeConfig("CONNECT")]
    return _connect_manager(
        JUNCTION,
        route.RouteAction(cluster=EXITS, retry_policy=once_more, upgrade_configs=onwards),
        # Or a replica's close would come a second late, and cut off what a slow caller has not yet taken.
        delayed_close_timeout=messages.NEVER,
    )


def _exits() -> cluster.Cluster:
    in_turn = [composite.ClusterConfigClusterEntry(name) for name in (RELAY_CLUSTER, DEAD_END)]
    kind = cluster.ClusterCustomClusterType("envoy.clusters.composite", Packed.pack(composite.ClusterConfig(in_turn)))
    return cluster.Cluster(
        name=EXITS,
        cluster_type=kind,
        lb_policy=cluster.ClusterLbPolicy.CLUSTER_PROVIDED,
        circuit_breakers=messages.NO_LIMITS,
    )


def _dead_end() -> http.HttpConnectionManager:
    """Opens the tunnel to itself, and refuses whatever then comes through."""
    opening = route.RouteActionUpgradeConfig("CONNECT", connect_config=route.RouteActionUpgradeConfigConnectConfig())
    any_status = when.ComparisonFilter(when.ComparisonFilterOp.GE, core.RuntimeUInt32(runtime_key="none"))
    refusal = http.ResponseMapper(
        filter=when.AccessLogFilter(status_code_filter=when.StatusCodeFilter(any_status)),
        status_code=503,
        body=core.DataSource(inline_string=f"{filters.UNREACHED}\n"),
        headers_to_add=[filters.header(UNREACHED_HEADER, "1"), filters.header("retry-after", filters.RETRY_AFTER)],
    )
    return _connect_manager(
        DEAD_END,
        route.RouteAction(cluster=DEAD_END, upgrade_configs=[opening]),
        local_reply_config=http.LocalReplyConfig(mappers=[refusal]),
        # Or Envoy would go on using the connection once the replica can be reached again.
        common_http_protocol_options=core.HttpProtocolOptions(max_requests_per_connection=1),
    )


def _connect_manager(name: str, action: route.RouteAction, **more: Any) -> http.HttpConnectionManager:
    action.timeout = messages.NEVER
    only = route.Route(match=route.RouteMatch(connect_matcher=route.RouteMatchConnectMatcher()), route=action)
    everyone = route.VirtualHost(name=name, domains=["*"], routes=[only])
    return http.HttpConnectionManager(
        stat_prefix=name,
        route_config=route.RouteConfiguration(virtual_hosts=[everyone], validate_clusters=False),
        http_filters=[http.HttpFilter(name="router", typed_config=Packed.pack(router.Router()))],
        stream_idle_timeout=messages.NEVER,
        generate_request_id=False,
        server_header_transformation=http.HttpConnectionManagerServerHeaderTransformation.PASS_THROUGH,
        **more,
    )


def _internal_listener(name: str, handler: tcp_proxy.TcpProxy | http.HttpConnectionManager) -> Resource:
    chain = listener.FilterChain(filters=[listener.Filter(name=name, typed_config=Packed.pack(handler))])
    inside = listener.ListenerInternalListenerConfig()
    return resource(Kind.LISTENER, name, listener.Listener(name=name, internal_listener=inside, filter_chains=[chain]))


def _cluster_of(listener_name: str) -> cluster.Cluster:
    inside = messages.only_endpoint(listener_name, messages.internal_address(listener_name))
    return cluster.Cluster(name=listener_name, load_assignment=inside, circuit_breakers=messages.NO_LIMITS)
