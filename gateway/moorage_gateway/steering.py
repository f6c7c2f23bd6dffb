"""What lets the proxy service steer an Envoy, and the whole bootstrap of one that has joined."""

import socket
import uuid
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from envoy_data_plane.envoy.config.bootstrap import v3 as boot
from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.metrics import v3 as metrics
from envoy_data_plane.envoy.extensions.bootstrap.internal_listener import v3 as internal
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.google.protobuf import Struct

from moorage.wire.channels import OWN_NAME
from moorage_chassis.envoy import messages, names

# The API must come up whether or not the proxy service does.
NO_PATIENCE = timedelta(milliseconds=1)
RECONNECT = core.BackoffStrategy(base_interval=timedelta(milliseconds=50), max_interval=timedelta(milliseconds=500))
PING_AFTER = timedelta(seconds=20)
METRICS_AT_ONCE = 4000
# For the patterns that list members and revoked tokens. No user's text is in any pattern.
RUNTIME = {"re2.max_program_size.error_level": 1 << 20, "re2.max_program_size.warn_level": 1 << 20}


def steered(resources: boot.BootstrapStaticResources, credential: str, listening: Mapping[str, Any]) -> boot.Bootstrap:
    stream = messages.proxy_service(credential)
    assert stream.envoy_grpc is not None
    stream.envoy_grpc.retry_policy = core.RetryPolicy(retry_back_off=RECONNECT)
    sink = metrics.MetricsServiceConfig(
        grpc_service=messages.proxy_service(credential),
        report_counters_as_deltas=True,
        histogram_emit_mode=metrics.HistogramEmitMode.HISTOGRAM,
        batch_size=METRICS_AT_ONCE,
    )
    delta = core.ApiConfigSource(
        api_type=core.ApiConfigSourceApiType.DELTA_GRPC, grpc_services=[stream], set_node_on_first_message_only=True
    )
    loads = core.ApiConfigSource(api_type=core.ApiConfigSourceApiType.GRPC, grpc_services=[stream])
    return boot.Bootstrap(
        node=core.Node(id=str(uuid.uuid4()), cluster=socket.gethostname(), metadata=Struct.from_dict(dict(listening))),
        static_resources=resources,
        dynamic_resources=boot.BootstrapDynamicResources(
            ads_config=delta, cds_config=messages.from_proxy(NO_PATIENCE), lds_config=messages.from_proxy(NO_PATIENCE)
        ),
        cluster_manager=boot.ClusterManager(load_stats_config=loads),
        bootstrap_extensions=[
            core.TypedExtensionConfig(name="tunnels", typed_config=Packed.pack(internal.InternalListener()))
        ],
        layered_runtime=boot.LayeredRuntime([boot.RuntimeLayer("static", static_layer=Struct.from_dict(RUNTIME))]),
        stats_config=_statistics(),
        stats_sinks=[metrics.StatsSink(name="proxy", typed_config=Packed.pack(sink))],
        stats_flush_interval=timedelta(seconds=names.REPORT_EVERY),
    )


def joined(config: Mapping[str, Any]) -> boot.Bootstrap:
    clusters = [_server(names.PROXY_CLUSTER, config, "h2"), _server(names.RELAY_CLUSTER, config, "http/1.1")]
    return steered(boot.BootstrapStaticResources(clusters=clusters), config["credential"], config["listening"])


def _statistics() -> metrics.StatsConfig:
    """Envoy would otherwise keep a hundred for each cluster."""
    counted = [*names.TRIES, names.RETRIES, *names.UNDER_WAY, names.LATENCY]
    patterns = [
        matcher.StringMatcher(safe_regex=matcher.RegexMatcher(regex=rf"cluster\.{prefix}[^.]*\.{name}"))
        for prefix, kept in ((names.SERVICE_PREFIX, counted), (names.REACH_PREFIX, [names.HEALTHY]))
        for name in kept
    ]
    return metrics.StatsConfig(
        use_all_default_tags=False,
        stats_matcher=metrics.StatsMatcher(inclusion_list=matcher.ListStringMatcher(patterns=patterns)),
        histogram_bucket_settings=[
            metrics.HistogramBucketSettings(
                match=matcher.StringMatcher(suffix=names.LATENCY), buckets=list(names.LATENCY_BOUNDS_MS)
            )
        ],
    )


def _server(name: str, config: Mapping[str, Any], protocol: str) -> cluster.Cluster:
    place = urlsplit(f"//{config['server']}")
    own_name = tls.SubjectAltNameMatcher(
        san_type=tls.SubjectAltNameMatcherSanType.DNS, matcher=matcher.StringMatcher(exact=OWN_NAME)
    )
    trust = tls.CertificateValidationContext(
        trusted_ca=core.DataSource(inline_string=config["ca"]), match_typed_subject_alt_names=[own_name]
    )
    context = tls.UpstreamTlsContext(
        sni=OWN_NAME, common_tls_context=tls.CommonTlsContext(validation_context=trust, alpn_protocols=[protocol])
    )
    return cluster.Cluster(
        name=name,
        type=cluster.ClusterDiscoveryType.LOGICAL_DNS,
        dns_lookup_family=cluster.ClusterDnsLookupFamily.V4_PREFERRED,
        load_assignment=messages.only_endpoint(name, messages.tcp_address(place.hostname or "", place.port or 0)),
        transport_socket=core.TransportSocket(name="tls", typed_config=Packed.pack(context)) if config["ca"] else None,
        typed_extension_protocol_options=messages.upstream_protocol(is_http2=protocol == "h2", pings=PING_AFTER),
        circuit_breakers=messages.NO_LIMITS,
    )
