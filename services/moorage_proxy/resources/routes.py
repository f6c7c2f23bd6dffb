"""The routes that lead to one service, and those of an endpoint for models."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.ext_authz import v3 as ext_authz
from envoy_data_plane.envoy.extensions.filters.http.jwt_authn import v3 as jwt
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.google.protobuf import Struct

from moorage.api.jobs.v1.service_spec_pb2 import Ingress, RateLimit
from moorage.wire.console import COOKIE
from moorage_proxy.landscape import GRPC, HTTP, PROMPTS, cluster_name
from moorage_proxy.policy import Limits
from moorage_proxy.resources import filters, guards
from moorage_proxy.resources.messages import NEVER

PREFIX_HEADER = "x-forwarded-prefix"
PROMPT_HEADER = "x-moorage-prompt"
PROMPT_PATHS = ("chat/completions", "completions", "responses")

_ENABLED = Packed.pack(route.FilterConfig(config=Packed()))
_DISABLED = Packed.pack(route.FilterConfig(disabled=True))
_NO_WAIT = Packed.pack(ext_authz.ExtAuthzPerRoute(disabled=True))
_READ_PROMPT = Packed.pack(lua.LuaPerRoute(filter_context=Struct.from_dict({"prompt": True})))
_HAS_CONSOLE_COOKIE = route.HeaderMatcher(name="cookie", string_match=matcher.StringMatcher(contains=COOKIE))
_IS_FROM_BROWSER = route.HeaderMatcher(name="user-agent", string_match=matcher.StringMatcher(prefix="Mozilla/"))
PUBLIC = {guards.TOKENS: Packed.pack(jwt.PerRouteConfig(requirement_name=guards.ANYBODY))}
# Envoy refuses every request whose requirement it does not know.
CLOSED = {guards.TOKENS: Packed.pack(jwt.PerRouteConfig(requirement_name="nobody"))}


class Destination(NamedTuple):
    """All that a service's routes follow from."""

    id: str
    project: str
    name: str
    serialized_ingress: bytes
    is_warm: bool
    limits: Limits

    @property
    def ingress(self) -> Ingress:
        return Ingress.FromString(self.serialized_ingress)


def buckets_of(service_id: str, ingress: Ingress) -> Iterator[guards.Bucket]:
    for limit in ingress.rate_limits:
        yield guards.Bucket(_limit_name(service_id, limit), bool(limit.header), limit.rps, limit.burst)


def service_routes(to: Destination, base: str) -> Iterator[route.Route]:
    """`base` is the path under which the service is, or empty."""
    ingress, outer = to.ingress, f"{base}/"
    stripped = "" if ingress.keep_prefix else base
    if base:
        redirect = route.RedirectAction(
            path_redirect=outer, response_code=route.RedirectActionRedirectResponseCode.PERMANENT_REDIRECT
        )
        yield route.Route(match=route.RouteMatch(path=base), redirect=redirect, typed_per_filter_config=PUBLIC)

    def forward(kind: str, rest: str = "", **conditions: Any) -> route.Route:
        own = _forwarding(to, kind, outer, "/", is_public=ingress.public)
        assert own.route is not None
        own.match = route.RouteMatch(prefix=outer + rest, **conditions)
        if stripped:
            own.route.prefix_rewrite = f"/{rest}"
            own.request_headers_to_add.append(filters.header(PREFIX_HEADER, stripped))
        else:
            own.request_headers_to_remove.append(PREFIX_HEADER)
        return own

    yield from _odd_slashes(ingress, outer)
    grpc = forward(GRPC, grpc=route.RouteMatchGrpcRouteMatchOptions())
    grpc.typed_per_filter_config[filters.SIZE] = _DISABLED  # a stream has no size
    yield grpc
    for path in PROMPT_PATHS if ingress.prefix_routing else ():
        yield forward(PROMPTS, f"{_inner_prefix(ingress)}{path}"[1:])
    # The script would slow every request by a tenth, so it runs only for those that need it.
    yield forward(HTTP, headers=[_HAS_CONSOLE_COOKIE])
    yield forward(HTTP, headers=[_IS_FROM_BROWSER])
    quick = forward(HTTP)
    del quick.typed_per_filter_config[filters.SCRIPT]
    yield quick


def model_routes(project: str, models: Sequence[Destination], base: str, limits: Limits) -> Iterator[route.Route]:
    """A request takes the last route first. Envoy then reads its `model`, and chooses again."""
    names = [each.ingress.model.name for each in models]
    described: list[dict[str, Any]] = [
        {"id": name, "object": "model", "created": 0, "owned_by": project} for name in names
    ]
    for outer in (f"{base}/v1/", f"{base}/"):
        yield _json(project, f"{outer}models", {"object": "list", "data": described})
        for model in described:
            for name in dict.fromkeys(quote(model["id"], safe) for safe in ("/:@", ":@")):
                yield _json(project, f"{outer}models/{name}", model)
        for to in models:
            yield from _to_model(to, outer)
    not_found = route.RouteActionClusterNotFoundResponseCode.NOT_FOUND
    yield route.Route(
        match=route.RouteMatch(prefix=f"{base}/"),
        # Not a direct response, which could not raise the limit of the buffer.
        route=route.RouteAction(cluster="no such model", cluster_not_found_response_code=not_found, timeout=NEVER),
        request_body_buffer_limit=limits.max_body_size,
        # Which filters a request has is settled by its first route.
        typed_per_filter_config={
            **dict.fromkeys((filters.MODEL, guards.RATES, filters.SCRIPT), _ENABLED),
            filters.WAIT: _NO_WAIT,
            **_members_only(project),
        },
    )


def answer(match: route.RouteMatch, status: int, body: str) -> route.Route:
    response = route.DirectResponseAction(status=status, body=core.DataSource(inline_string=body))
    return route.Route(match=match, direct_response=response, typed_per_filter_config=dict(PUBLIC))


def _to_model(to: Destination, outer: str) -> Iterator[route.Route]:
    ingress = to.ingress
    inner, is_named = _inner_prefix(ingress), [guards.metadata_is(filters.MODEL, ingress.model.name)]
    yield from _odd_slashes(ingress, outer, dynamic_metadata=is_named)
    for kind, rest in (*((PROMPTS, path) for path in PROMPT_PATHS if ingress.prefix_routing), (HTTP, "")):
        own = _forwarding(to, kind, outer, inner, is_public=False)
        assert own.route is not None
        own.match = route.RouteMatch(prefix=outer + rest, dynamic_metadata=is_named)
        own.route.prefix_rewrite = inner + rest
        own.request_body_buffer_limit = to.limits.max_body_size
        own.typed_per_filter_config.setdefault(filters.WAIT, _NO_WAIT)
        yield own


def _forwarding(to: Destination, kind: str, outer: str, inner: str, *, is_public: bool) -> route.Route:
    """It lacks its match. The caller's path `outer` is the service's path `inner`."""
    action = route.RouteAction(
        cluster=cluster_name(to.id, kind), timeout=NEVER, rate_limits=list(_rate_limits(to, outer, inner))
    )
    own = route.Route(route=action, typed_per_filter_config=dict(PUBLIC) if is_public else _members_only(to.project))
    own.typed_per_filter_config[filters.SCRIPT] = _READ_PROMPT if kind == PROMPTS else _ENABLED
    if not is_public:
        own.request_headers_to_remove = ["authorization", guards.TOKEN_HEADER]
    if action.rate_limits:
        own.typed_per_filter_config[guards.RATES] = _ENABLED
    if kind == PROMPTS:
        action.hash_policy = [route.RouteActionHashPolicy(header=route.RouteActionHashPolicyHeader(PROMPT_HEADER))]
        own.request_body_buffer_limit = to.limits.max_body_size
    if not to.is_warm:
        settings = ext_authz.CheckSettings(context_extensions={"service": to.id})
        own.typed_per_filter_config[filters.WAIT] = Packed.pack(ext_authz.ExtAuthzPerRoute(check_settings=settings))
        action.idle_timeout = to.limits.idle_timeout + to.limits.wake_timeout
    return own


def _rate_limits(to: Destination, outer: str, inner: str) -> Iterator[route.RateLimit]:
    """Each applies where its prefix matches, and no longer one does."""
    longer: list[str] = []
    for limit in sorted(to.ingress.rate_limits, key=lambda limit: -len(limit.prefix)):
        if not (limit.prefix.startswith(inner) or inner.startswith(limit.prefix)):
            continue
        prefix = outer + limit.prefix[len(inner) :]
        paths = [_path_has(prefix=prefix), *(_path_has(invert=True, prefix=each) for each in longer)]
        longer.append(prefix)
        match = route.RateLimitActionHeaderValueMatch(
            descriptor_key=guards.LIMIT_KEY, descriptor_value=_limit_name(to.id, limit), headers=paths
        )
        caller = route.RateLimitAction(remote_address=route.RateLimitActionRemoteAddress())
        if limit.header:
            by_header = route.RateLimitActionRequestHeaders(limit.header, guards.CALLER_KEY, skip_if_absent=True)
            caller = route.RateLimitAction(request_headers=by_header)
        yield route.RateLimit(actions=[route.RateLimitAction(header_value_match=match), caller])


def _odd_slashes(ingress: Ingress, outer: str, **conditions: Any) -> Iterator[route.Route]:
    """Many servers read `//` and `%2F` as `/`, which would get a path past its prefix's limit."""
    if any(len(limit.prefix) > 1 for limit in ingress.rate_limits):
        doubled = _path_has(safe_regex=matcher.RegexMatcher(regex="[^?]*(//|%2[fF]).*"))
        match = route.RouteMatch(prefix=outer, headers=[doubled], **conditions)
        refusal = answer(match, 400, "A service with `rate_limits` by prefix takes neither `//` nor `%2F` in paths.\n")
        refusal.typed_per_filter_config[filters.WAIT] = _NO_WAIT
        yield refusal


def _path_has(*, invert: bool = False, **how: Any) -> route.HeaderMatcher:
    return route.HeaderMatcher(name=":path", string_match=matcher.StringMatcher(**how), invert_match=invert)


def _limit_name(service_id: str, limit: RateLimit) -> str:
    return f"{service_id}{limit.prefix}"


def _inner_prefix(ingress: Ingress) -> str:
    return f"{ingress.model.prefix.rstrip('/')}/"


def _json(project: str, path: str, content: Any) -> route.Route:
    own = answer(route.RouteMatch(path=path), 200, json.dumps(content))
    own.typed_per_filter_config = _members_only(project)
    own.response_headers_to_add = [filters.header("content-type", "application/json")]
    return own


def _members_only(project: str) -> dict[str, Packed]:
    return {guards.TOKENS: Packed.pack(jwt.PerRouteConfig(requirement_name=guards.members_of(project)))}
