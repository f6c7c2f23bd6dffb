"""Envoy's configuration, derived from the proto descriptors."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from envoy_data_plane.envoy.config.bootstrap import v3 as boot
from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.grpc_json_transcoder import v3 as transcoder
from envoy_data_plane.envoy.extensions.filters.http.grpc_web import v3 as grpc_web
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.google.protobuf import Any as Packed
from google.api import annotations_pb2
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2

from moorage.wire.channels import OWN_NAME
from moorage.wire.contracts import owner_of, public_services, with_imports
from moorage_chassis.envoy import messages
from moorage_chassis.envoy.messages import NEVER, tls_from_files
from moorage_chassis.envoy.names import RELAY_CLUSTER
from moorage_gateway.known_fields import lua_script
from moorage_gateway.steering import steered

OWN_SERVICE = "gateway"
HEALTH: Any = health_pb2.DESCRIPTOR.services_by_name["Health"]
HEALTH_PATH = "/v1/health"
# The two versions have the same messages, and the Python library serves only the first.
REFLECTION_PATHS = tuple(f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1alpha", "v1"))
# Pings find a laptop that went to sleep, whose tunnels would keep a dev environment from going idle.
PING_AFTER = timedelta(seconds=60)
MAX_JSON_REQUEST = 8 << 20
MAX_JSON_REPLY = 64 << 20
NOT_FOUND = '{"code": 5, "message": "There is no such call. Paths start with /v1/."}\n'


def build(config: Mapping[str, Any]) -> boot.Bootstrap:
    """`sockets` has each service's and the relay's. `own` and `shown` each name a certificate and its key."""
    filters: dict[str, Any] = {
        "grpc_web": grpc_web.GrpcWeb(),
        "known_fields": lua.Lua(default_source_code=core.DataSource(inline_string=lua_script(public_services()))),
        "json": _transcoder(),
        "router": router.Router(),
    }
    manager = http.HttpConnectionManager(
        stat_prefix="api",
        stream_idle_timeout=NEVER,
        request_headers_timeout=messages.HEADERS_TIMEOUT,
        http2_protocol_options=messages.http2(messages.MAX_STREAMS, PING_AFTER),
        generate_request_id=False,
        route_config=route.RouteConfiguration(
            virtual_hosts=[route.VirtualHost(name="api", domains=["*"], routes=list(_routes()))]
        ),
        http_filters=[http.HttpFilter(name=name, typed_config=Packed.pack(config)) for name, config in filters.items()],
        upgrade_configs=[
            http.HttpConnectionManagerUpgradeConfig(
                upgrade_type="CONNECT",
                filters=[http.HttpFilter(name="router", typed_config=Packed.pack(router.Router()))],
            )
        ],
    )
    serve = [listener.Filter(name="http", typed_config=Packed.pack(manager))]
    api = listener.Listener(
        name="api",
        address=messages.tcp_address(config["host"], config["port"]),
        enable_reuse_port=False,  # or a second server would share the port without a word
        filter_chains=[
            listener.FilterChain(
                filters=serve, transport_socket=tls_from_files(*config["shown"]) if config["tls"] else None
            )
        ],
    )
    if config["tls"] and config["shown"] != config["own"]:
        by_name = listener.FilterChainMatch(server_names=[OWN_NAME])
        api.listener_filters = [messages.tls_inspector()]
        api.filter_chains.append(
            listener.FilterChain(
                filter_chain_match=by_name, filters=serve, transport_socket=tls_from_files(*config["own"])
            )
        )
    # A forwarded port is open to every account on its host, and another program could take its place.
    hosts = listener.Listener(
        name="hosts",
        address=core.Address(pipe=core.Pipe(path=config["hosts_socket"])),
        filter_chains=[listener.FilterChain(filters=serve, transport_socket=tls_from_files(*config["own"]))],
    )
    clusters = [_cluster(name, path) for name, path in config["sockets"].items()]
    return steered(boot.BootstrapStaticResources(listeners=[api, hosts], clusters=clusters), config["credential"], {})


def _routes() -> Iterator[route.Route]:
    """One exact route for each public method, so that nothing else can be reached."""

    def forward(path: str, service: str, rewrite: str = "") -> route.Route:
        action = route.RouteAction(cluster=service, timeout=NEVER, prefix_rewrite=rewrite)
        return route.Route(match=route.RouteMatch(path=path), route=action)

    for service in (*public_services(), HEALTH):
        for method in service.methods:
            yield forward(
                f"/{service.full_name}/{method.name}", OWN_SERVICE if service is HEALTH else owner_of(service)
            )
    for path in REFLECTION_PATHS:
        yield forward(path, OWN_SERVICE, REFLECTION_PATHS[0])
    # The tunnels of joined Envoys. The relay checks their credentials.
    yield route.Route(
        match=route.RouteMatch(connect_matcher=route.RouteMatchConnectMatcher()),
        route=route.RouteAction(cluster=RELAY_CLUSTER, timeout=NEVER),
    )
    refusal = route.DirectResponseAction(status=404, body=core.DataSource(inline_string=NOT_FOUND))
    yield route.Route(match=route.RouteMatch(prefix="/"), direct_response=refusal)


def _transcoder() -> transcoder.GrpcJsonTranscoder:
    services: list[ServiceDescriptor] = [*public_services(), HEALTH]
    # Without the details' descriptors, an error would come back with an empty body.
    files = with_imports([error_details_pb2.DESCRIPTOR, *(service.file for service in services)])
    (health,) = (service for file in files for service in file.service if service.name == HEALTH.name)
    check: Any = next(method for method in health.method if method.name == "Check")
    check.options.Extensions[annotations_pb2.http].get = HEALTH_PATH
    return transcoder.GrpcJsonTranscoder(
        proto_descriptor_bin=FileDescriptorSet(file=files).SerializeToString(),
        services=[service.full_name for service in services],
        print_options=transcoder.GrpcJsonTranscoderPrintOptions(
            preserve_proto_field_names=True, always_print_primitive_fields=True, stream_newline_delimited=True
        ),
        convert_grpc_status=True,
        request_validation_options=transcoder.GrpcJsonTranscoderRequestValidationOptions(
            reject_unknown_query_parameters=True, reject_binding_body_field_collisions=True
        ),
        max_request_body_size=MAX_JSON_REQUEST,
        max_response_body_size=MAX_JSON_REPLY,
    )


def _cluster(name: str, socket: str) -> cluster.Cluster:
    return cluster.Cluster(
        name=name,
        load_assignment=messages.only_endpoint(name, core.Address(pipe=core.Pipe(path=socket))),
        typed_extension_protocol_options=messages.upstream_protocol(is_http2=name != RELAY_CLUSTER),
        circuit_breakers=messages.NO_LIMITS,
    )
