"""A service's clusters and their endpoints, and the checks that tell whether Envoy reaches a replica."""

from collections import defaultdict
from datetime import timedelta
from typing import Any, NamedTuple

from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.endpoint import v3 as endpoint
from envoy_data_plane.envoy.extensions.load_balancing_policies.common import v3 as balancing
from envoy_data_plane.envoy.extensions.load_balancing_policies.least_request import v3 as least_request
from envoy_data_plane.envoy.extensions.load_balancing_policies.ring_hash import v3 as ring_hash
from envoy_data_plane.envoy.extensions.transport_sockets.internal_upstream import v3 as internal
from envoy_data_plane.envoy.extensions.transport_sockets.raw_buffer import v3 as raw
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.envoy.type.metadata import v3 as metadata
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.google.protobuf import Struct

from moorage_proxy.landscape import GRPC, HTTP, PROMPTS
from moorage_proxy.resources import messages, tunnels
from moorage_proxy.resources.packing import NAMESPACE, cached, resource
from moorage_proxy.steering.snapshot import Kind, Resource

CONNECT_TIMEOUT = timedelta(seconds=2)
# Below what servers allow, gunicorn's 2 s being the least, or one may close a connection just as it is used again.
KEEP_IDLE_CONNECTIONS = timedelta(seconds=1.5)
# Well within a leaving Envoy's grace, since a tunnel's other half may lead through that one.
REUSE_CONNECTIONS = timedelta(seconds=10)
CHECK_EVERY = timedelta(seconds=5)
CHECK_TIMEOUT = timedelta(seconds=1)
# With `routing: prefix`, how many requests a replica may have under way, in percent of the average.
OVERLOAD = 150
RING_SIZE = 4096
# One healthy endpoint then takes all requests, however many are degraded or idle.
ALL_TO_THE_HEALTHY = 1_000_000
# Envoy's priorities.
USUAL, SPARE = 0, 1

_AS_TUNNEL = {"tunnel": True}


class Target(NamedTuple):
    """One replica, as one Envoy sees it."""

    attempt_id: str
    address: str
    """Empty if it can only have a tunnel."""
    port: int
    is_direct: bool
    may_tunnel: bool
    takes_requests: bool
    is_suspect: bool
    """Its tunnel has lately failed to open."""


@cached
def service_cluster(name: str) -> Resource:
    body = bytes(cluster.Cluster(name=name)) + _nameless_cluster(name.rpartition("_")[2])
    return resource(Kind.CLUSTER, name, body, (Kind.ENDPOINTS, name))


@cached
def endpoints(name: str, targets: tuple[Target, ...]) -> Resource:
    policy = endpoint.ClusterLoadAssignmentPolicy(overprovisioning_factor=ALL_TO_THE_HEALTHY)
    head = bytes(endpoint.ClusterLoadAssignment(cluster_name=name, policy=policy))
    return resource(Kind.ENDPOINTS, name, b"".join([head, *map(_ways, targets)]))


@cached
def check(name: str, address: str, port: int, answer: str) -> Resource:
    expected = [core.HealthCheckPayload(text=answer.encode().hex())] if answer else []
    tcp = core.HealthCheck(
        timeout=CHECK_TIMEOUT,
        interval=CHECK_EVERY,
        no_traffic_interval=CHECK_EVERY,
        healthy_threshold=1,
        unhealthy_threshold=1,
        reuse_connection=False,
        tcp_health_check=core.HealthCheckTcpHealthCheck(receive=expected),
    )
    assignment = messages.only_endpoint(name, messages.tcp_address(address, port))
    return resource(Kind.CLUSTER, name, cluster.Cluster(name=name, load_assignment=assignment, health_checks=[tcp]))


@cached
def _nameless_cluster(kind: str) -> bytes:
    least_busy = least_request.LeastRequest(selection_method=least_request.LeastRequestSelectionMethod.FULL_SCAN)
    bounded = balancing.ConsistentHashingLbConfig(hash_balance_factor=OVERLOAD)
    policies: dict[str, Any] = {
        HTTP: least_busy,
        GRPC: least_busy,
        PROMPTS: ring_hash.RingHash(minimum_ring_size=RING_SIZE, consistent_hashing_lb_config=bounded),
    }
    policy = core.TypedExtensionConfig(name="balancer", typed_config=Packed.pack(policies[kind]))
    own_metadata = internal.InternalUpstreamTransportMetadataValueSource(
        kind=metadata.MetadataKind(host=metadata.MetadataKindHost()), name=NAMESPACE
    )
    plain = core.TransportSocket(name="raw", typed_config=Packed.pack(raw.RawBuffer()))
    transport = internal.InternalUpstreamTransport(passthrough_metadata=[own_metadata], transport_socket=plain)
    tunnel = cluster.ClusterTransportSocketMatch(
        name="tunnel",
        match=Struct.from_dict(_AS_TUNNEL),
        transport_socket=core.TransportSocket(name="internal", typed_config=Packed.pack(transport)),
    )
    kept = core.HttpProtocolOptions(idle_timeout=KEEP_IDLE_CONNECTIONS, max_connection_duration=REUSE_CONNECTIONS)
    return bytes(
        cluster.Cluster(
            type=cluster.ClusterDiscoveryType.EDS,
            eds_cluster_config=cluster.ClusterEdsClusterConfig(eds_config=messages.from_proxy()),
            connect_timeout=CONNECT_TIMEOUT,
            load_balancing_policy=cluster.LoadBalancingPolicy(
                policies=[cluster.LoadBalancingPolicyPolicy(typed_extension_config=policy)]
            ),
            # By default Envoy would use draining replicas when most are, and would put off acting on their drain.
            common_lb_config=cluster.ClusterCommonLbConfig(
                healthy_panic_threshold=types.Percent(value=0), update_merge_window=messages.NEVER
            ),
            transport_socket_matches=[tunnel],
            typed_extension_protocol_options=messages.upstream_protocol(is_http2=kind == GRPC, kept=kept),
            circuit_breakers=messages.NO_LIMITS,
        )
    )


@cached
def _ways(target: Target) -> bytes:
    """A way that is not in use stays listed, as draining, since Envoy counts the requests only of what is listed.

    An address that fails its check is a spare way, for it may answer again while no proxy is there to say so.
    """

    def way(address: core.Address, *, is_used: bool = True, **extra: Any) -> endpoint.LbEndpoint:
        status = core.HealthStatus.DEGRADED if target.is_suspect else core.HealthStatus.HEALTHY
        fields = {"envoy.lb": {"hash_key": target.attempt_id}, **extra}
        return endpoint.LbEndpoint(
            endpoint=endpoint.Endpoint(address=address),
            health_status=status if is_used and target.takes_requests else core.HealthStatus.DRAINING,
            metadata=core.Metadata(filter_metadata={key: Struct.from_dict(each) for key, each in fields.items()}),
        )

    ways: defaultdict[int, list[endpoint.LbEndpoint]] = defaultdict(list)
    if target.address:
        ways[USUAL if target.is_direct else SPARE].append(way(messages.tcp_address(target.address, target.port)))
    if target.may_tunnel:
        entrance = messages.internal_address(tunnels.ENTRANCE, target.attempt_id)
        extra = {"envoy.transport_socket_match": _AS_TUNNEL, NAMESPACE: {"attempt": target.attempt_id}}
        ways[USUAL].append(way(entrance, is_used=not target.is_direct, **extra))
    own = core.Locality(sub_zone=target.attempt_id)
    groups = [endpoint.LocalityLbEndpoints(locality=own, lb_endpoints=ways[each], priority=each) for each in ways]
    return bytes(endpoint.ClusterLoadAssignment(endpoints=groups))
