"""What every request to a service passes, and the replies that Envoy gives by itself."""

import json
from collections.abc import Iterator
from datetime import timedelta
from importlib.resources import files
from typing import Any

from envoy_data_plane.envoy.config.accesslog import v3 as when
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.buffer import v3 as buffer
from envoy_data_plane.envoy.extensions.filters.http.ext_authz import v3 as ext_authz
from envoy_data_plane.envoy.extensions.filters.http.json_to_metadata import v3 as from_json
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.message_pool import default_message_pool

from moorage.units import format_bytes
from moorage.wire.console import COOKIE
from moorage_chassis.envoy.limits import CONNECTION_WINDOW, HEADERS_TIMEOUT, STREAM_WINDOW
from moorage_proxy.policy import Limits
from moorage_proxy.resources import guards, messages
from moorage_proxy.resources.packing import NAMESPACE, cached_few

SIZE, MODEL, SCRIPT, WAIT = "size", "model", "script", "wait"
RETRY_AFTER = "10"
UNREACHED = "No replica of the service could be reached."
# The proxy service refuses a request in time. This is for one that cannot be heard.
WAIT_MARGIN = timedelta(seconds=10)

_NO_SUCH_MODEL = {
    "message": "The body must be JSON whose `model` is one of those that `GET models` lists.",
    "type": "invalid_request_error",
    "param": "model",
    "code": "model_not_found",
}
_SIZE_LIMIT = "type.googleapis.com/envoy.extensions.filters.http.body_size_limit.v3.BodySizeLimit"


def header(name: str, value: str) -> core.HeaderValueOption:
    """Envoy expands `%` in `value`, so no user's text may be in it."""
    return core.HeaderValueOption(
        header=core.HeaderValue(key=name, value=value),
        append_action=core.HeaderValueOptionHeaderAppendAction.OVERWRITE_IF_EXISTS_OR_ADD,
    )


@cached_few
def connection_manager(routes: str, limits: Limits, credential: str) -> Packed:
    chain = list(_chain(limits, credential))
    manager = http.HttpConnectionManager(
        stat_prefix=routes,
        rds=http.Rds(config_source=messages.from_proxy(), route_config_name=routes),
        http_filters=chain,
        upgrade_configs=[
            http.HttpConnectionManagerUpgradeConfig(
                upgrade_type="websocket", filters=[each for each in chain if each.name not in (SIZE, MODEL)]
            )
        ],
        local_reply_config=http.LocalReplyConfig(mappers=list(_replies(limits))),
        stream_idle_timeout=limits.idle_timeout,
        delayed_close_timeout=limits.close_timeout,
        request_headers_timeout=HEADERS_TIMEOUT,
        http_protocol_options=core.Http1ProtocolOptions(accept_http_10=True, default_host_for_http_10="localhost"),
        http2_protocol_options=messages.http2(CONNECTION_WINDOW // STREAM_WINDOW),
        use_remote_address=True,
        normalize_path=True,
        generate_request_id=False,
        server_header_transformation=http.HttpConnectionManagerServerHeaderTransformation.PASS_THROUGH,
    )
    return Packed.pack(manager)


def _chain(limits: Limits, credential: str) -> Iterator[http.HttpFilter]:
    """Whatever refuses a request comes before the wait, so that it wakes nothing."""

    def fixed(name: str, config: Any, *, unless_routed: bool = False) -> http.HttpFilter:
        return http.HttpFilter(name=name, typed_config=Packed.pack(config), disabled=unless_routed)

    def discovered(name: str) -> http.HttpFilter:
        type_urls = [default_message_pool.type_to_url[kind] for kind in guards.TYPES[name]]
        source = core.ExtensionConfigSource(config_source=messages.from_proxy(), type_urls=type_urls)
        return http.HttpFilter(name=name, config_discovery=source, disabled=name == guards.RATES)

    yield discovered(guards.TOKENS)
    yield discovered(guards.REVOKED)
    # envoy-data-plane lacks this filter's message, whose one field is that of the buffer filter's.
    size = bytes(buffer.Buffer(max_request_bytes=min(limits.max_body_size, (1 << 32) - 1)))
    yield http.HttpFilter(name=SIZE, typed_config=Packed(type_url=_SIZE_LIMIT, value=size))
    yield fixed(MODEL, _model_reader(), unless_routed=True)
    yield discovered(guards.RATES)
    script = files(__package__).joinpath("script.lua").read_text()
    source = core.DataSource(inline_string=f'local COOKIE = "{COOKIE}"\n{script}')
    yield fixed(SCRIPT, lua.Lua(default_source_code=source, clear_route_cache=False), unless_routed=True)
    yield fixed(WAIT, _waiting_room(limits, credential), unless_routed=True)
    yield fixed("router", router.Router(suppress_envoy_headers=True))


def _model_reader() -> from_json.JsonToMetadata:
    kept = from_json.JsonToMetadataKeyValuePair(
        metadata_namespace=NAMESPACE, key=MODEL, type=from_json.JsonToMetadataValueType.STRING
    )
    rule = from_json.JsonToMetadataRule(selectors=[from_json.JsonToMetadataSelector(key="model")], on_present=kept)
    return from_json.JsonToMetadata(
        request_rules=from_json.JsonToMetadataMatchRules(
            rules=[rule], allow_empty_content_type=True, allow_content_types_regex=matcher.RegexMatcher(regex=".*")
        )
    )


def _waiting_room(limits: Limits, credential: str) -> ext_authz.ExtAuthz:
    service = messages.proxy_service(credential)
    service.timeout = limits.wake_timeout + WAIT_MARGIN
    # So that a waiting request rides out a restart of the server. Envoy also takes the longest pause for a try's limit.
    pauses = core.BackoffStrategy(base_interval=timedelta(milliseconds=50), max_interval=service.timeout)
    service.retry_policy = core.RetryPolicy(pauses, num_retries=20, retry_on="connect-failure,reset,unavailable")
    return ext_authz.ExtAuthz(
        grpc_service=service,
        status_on_error=types.HttpStatus(code=types.StatusCode.ServiceUnavailable),
        allowed_headers=matcher.ListStringMatcher(patterns=[matcher.StringMatcher(exact=":method")]),
        charge_cluster_response_stats=False,
    )


def _replies(limits: Limits) -> Iterator[http.ResponseMapper]:
    def status_is(code: int) -> when.AccessLogFilter:
        comparison = when.ComparisonFilter(value=core.RuntimeUInt32(default_value=code, runtime_key="none"))
        return when.AccessLogFilter(status_code_filter=when.StatusCodeFilter(comparison=comparison))

    def flagged(*flags: str) -> when.AccessLogFilter:
        return when.AccessLogFilter(response_flag_filter=when.ResponseFlagFilter(flags=list(flags)))

    def reply(condition: when.AccessLogFilter, text: str, **more: Any) -> http.ResponseMapper:
        body = core.DataSource(inline_string=f"{text}\n") if text else None
        return http.ResponseMapper(filter=condition, body=body, **more)

    # Only a token that is otherwise good leaves its id.
    has_id = when.AccessLogFilter(
        header_filter=when.HeaderFilter(route.HeaderMatcher(guards.TOKEN_HEADER, present_match=True))
    )
    is_refused = when.AccessLogFilter(or_filter=when.OrFilter(filters=[status_is(401), status_is(403)]))
    revoked = when.AccessLogFilter(and_filter=when.AndFilter(filters=[is_refused, has_id]))
    later = [header("retry-after", RETRY_AFTER)]
    yield reply(revoked, "That token has been revoked.", status_code=401)
    yield reply(status_is(401), "This needs a valid `Authorization: Bearer TOKEN`. `moorage token` prints yours.")
    yield reply(status_is(403), "You are not a member of this service's project.")
    yield reply(
        status_is(413), f"The body is over the server's `max_body_size` of {format_bytes(limits.max_body_size)}."
    )
    yield reply(status_is(429), "That is over the service's `rate_limits`.")
    no_model = when.AccessLogFilter(and_filter=when.AndFilter(filters=[flagged("NC"), status_is(404)]))
    as_it_is = core.DataSource(inline_string="%LOCAL_REPLY_BODY%")
    as_json = core.SubstitutionFormatString(text_format_source=as_it_is, content_type="application/json")
    yield reply(no_model, json.dumps({"error": _NO_SUCH_MODEL}), body_format_override=as_json)
    yield reply(flagged("NR"), "No service is at this address. `moorage get RUN` shows where one is.")
    yield reply(flagged("UH", "UF"), UNREACHED, headers_to_add=later)
    yield reply(flagged("UAEX"), "", headers_to_add=later)
