"""Envoy's configuration, derived from the proto descriptors."""

import base64
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from google.api import annotations_pb2
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2

from moorage.wire.channels import OWN_NAME
from moorage.wire.console import ROOT
from moorage.wire.contracts import owner_of, public_services, with_imports
from moorage_chassis.envoy.limits import CLOSE_TIMEOUT, HEADERS_TIMEOUT, MAX_STREAMS
from moorage_chassis.envoy.names import RELAY_CLUSTER
from moorage_gateway.admin import UNDER_WAY
from moorage_gateway.known_fields import lua_script
from moorage_gateway.parts import (
    NEVER,
    PAGES_CLUSTER,
    TUNNELS_NAME,
    Json,
    certificate,
    extension,
    http2,
    seconds,
    socket_addresses,
    tcp_address,
)
from moorage_gateway.steering import steered
from moorage_gateway.upstreams import RETRY, upstream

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


def build(config: Mapping[str, Any]) -> Json:
    """`upstreams` has the address of each service, the relay and the pages. `own` and `shown` name a certificate and
    its key. One of several Envoys has an `admin` socket, through which it is drained."""
    serve = [_connection_manager(RETRY if "admin" in config else None)]
    own = {"filters": serve, "transport_socket": _tls(*config["own"])}
    api: Json = {
        "name": "api",
        "address": tcp_address(config["host"], config["port"]),
        "enable_reuse_port": False,  # or a second server would share the port without a word
        "listener_filters": [extension("sni", "extensions.filters.listener.tls_inspector.v3.TlsInspector")],
        "filter_chains": [
            {"filters": serve, "transport_socket": _tls(*config["shown"]) if config["tls"] else None},
            {**own, "filters": [_tunnels_manager()], "filter_chain_match": {"server_names": [TUNNELS_NAME]}},
        ],
    }
    if config["tls"] and config["shown"] != config["own"]:
        api["filter_chains"].append({**own, "filter_chain_match": {"server_names": [OWN_NAME]}})
    # A forwarded port is open to every account on its host, and another program could take its place.
    hosts = {"name": "hosts", "address": socket_addresses(config["hosts"])[0], "filter_chains": [own]}
    clusters = [upstream(name, address, config["identity"]) for name, address in config["upstreams"].items()]
    resources = {"listeners": [api, hosts], "clusters": clusters}
    listening = {"host": config["host"], "paths_port": config["port"] + 1, **config["gateway_ports"]}
    if config["tls"]:
        listening["chain"], listening["key"] = config["shown"]
    if "admin" not in config:
        return steered(resources, config["credential"], listening)
    admin = {"address": {"pipe": {"path": config["admin"]}}}
    return {**steered(resources, config["credential"], listening, UNDER_WAY), "admin": admin}


def _connection_manager(retry: Json | None) -> Json:
    script = {"inline_string": lua_script(public_services())}
    filters = [
        extension("grpc_web", "extensions.filters.http.grpc_web.v3.GrpcWeb"),
        extension("known_fields", "extensions.filters.http.lua.v3.Lua", default_source_code=script),
        _transcoder(),
    ]
    return _manager("api", list(_routes(retry)), filters, delayed_close_timeout=seconds(CLOSE_TIMEOUT))


def _tunnels_manager() -> Json:
    """For joined Envoys, whose credentials the relay checks.

    The API delays each close, so that an upload can read its refusal. That would cut off a tunnel's slow reader.
    """
    route = {"match": {"connect_matcher": {}}, "route": {"cluster": RELAY_CLUSTER, "timeout": NEVER}}
    return _manager("joined", [route], [], upgrade_configs=[{"upgrade_type": "CONNECT"}], delayed_close_timeout=NEVER)


def _manager(name: str, routes: list[Json], filters: list[Json], **more: Any) -> Json:
    return extension(
        "http",
        "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=name,
        stream_idle_timeout=NEVER,
        request_headers_timeout=seconds(HEADERS_TIMEOUT),
        http2_protocol_options=http2(MAX_STREAMS, PING_AFTER),
        generate_request_id=False,
        route_config={"virtual_hosts": [{"name": name, "domains": ["*"], "routes": routes}]},
        http_filters=[*filters, extension("router", "extensions.filters.http.router.v3.Router")],
        **more,
    )


def _routes(retry: Json | None) -> Iterator[Json]:
    """One exact route for each public method, so that nothing else can be reached."""

    def forward(path: str, service: str, **options: str) -> Json:
        return {
            "match": {"path": path},
            "route": {"cluster": service, "timeout": NEVER, "retry_policy": retry, **options},
        }

    for service in (*public_services(), HEALTH):
        for method in service.methods:
            yield forward(
                f"/{service.full_name}/{method.name}", OWN_SERVICE if service is HEALTH else owner_of(service)
            )
    for path in REFLECTION_PATHS:
        yield forward(path, OWN_SERVICE, prefix_rewrite=REFLECTION_PATHS[0])
    # After a restart, Envoy may still hold a connection to the console that has gone.
    pages = {"cluster": PAGES_CLUSTER, "timeout": NEVER, "retry_policy": RETRY}
    yield from ({"match": match, "route": pages} for match in ({"path": "/"}, {"path_separated_prefix": ROOT}))
    yield {"match": {"prefix": "/"}, "direct_response": {"status": 404, "body": {"inline_string": NOT_FOUND}}}


def _transcoder() -> Json:
    services: list[ServiceDescriptor] = [*public_services(), HEALTH]
    # Without the details' descriptors, an error would come back with an empty body.
    files = with_imports([error_details_pb2.DESCRIPTOR, *(service.file for service in services)])
    (health,) = (service for file in files for service in file.service if service.name == HEALTH.name)
    check: Any = next(method for method in health.method if method.name == "Check")
    check.options.Extensions[annotations_pb2.http].get = HEALTH_PATH
    return extension(
        "json",
        "extensions.filters.http.grpc_json_transcoder.v3.GrpcJsonTranscoder",
        proto_descriptor_bin=base64.b64encode(FileDescriptorSet(file=files).SerializeToString()).decode(),
        services=[service.full_name for service in services],
        print_options=dict.fromkeys(
            ("preserve_proto_field_names", "always_print_primitive_fields", "stream_newline_delimited"), True
        ),
        convert_grpc_status=True,
        request_validation_options={
            "reject_unknown_query_parameters": True,
            "reject_binding_body_field_collisions": True,
        },
        max_request_body_size=MAX_JSON_REQUEST,
        max_response_body_size=MAX_JSON_REPLY,
    )


def _tls(chain: str, key: str) -> Json:
    context = {"alpn_protocols": ["h2", "http/1.1"], "tls_certificates": [certificate(chain, key)]}
    return extension("tls", "extensions.transport_sockets.tls.v3.DownstreamTlsContext", common_tls_context=context)
