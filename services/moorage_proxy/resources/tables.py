"""Route tables, put together from pieces. Serialized messages merge when they are joined."""

from collections.abc import Iterable
from datetime import timedelta
from functools import cache

from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.retry.host.previous_hosts import v3 as previous_hosts
from envoy_data_plane.envoy.extensions.retry.priority.previous_priorities import v3 as previous_priorities
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.xds.core import v3 as xds
from envoy_data_plane.xds.type.matcher import v3 as tree

from moorage.api.proxy.envoy.discovery_pb2 import VirtualHosts
from moorage_proxy import landscape
from moorage_proxy.policy import Limits
from moorage_proxy.resources import filters, routes
from moorage_proxy.resources.packing import cached, cached_few, resource
from moorage_proxy.resources.routes import Destination
from moorage_proxy.resources.tunnels import UNREACHED_HEADER
from moorage_proxy.steering.snapshot import Kind, Resource

RETRIES = 5
# Envoy tries a list's routes one by one, which is quicker than its tree only while they are few.
MAX_LISTED_SERVICES = 10
MAX_LISTING = 1 << 22


def table(name: str, hosts: Iterable[bytes]) -> Resource:
    return resource(Kind.ROUTES, name, _table_head(name) + VirtualHosts(virtual_hosts=hosts).SerializeToString())


def host(hostname: str, *pieces: bytes) -> bytes:
    return b"".join([_host_head(hostname), *pieces])


@cached
def service_at_root(to: Destination) -> bytes:
    return _listed(routes.service_routes(to, ""))


@cached
def service_at_path(to: Destination, in_tree: bool) -> bytes:
    base = landscape.path_of(to.project, to.name)
    return _under(base, routes.service_routes(to, base), in_tree)


@cached_few
def models_at_root(project: str, models: tuple[Destination, ...], limits: Limits) -> bytes:
    return _listed(routes.model_routes(project, models, "", limits))


@cached_few
def models_at_path(project: str, models: tuple[Destination, ...], limits: Limits, in_tree: bool) -> bytes:
    base = landscape.models_path_of(project)
    return _under(base, routes.model_routes(project, models, base, limits), in_tree)


@cache
def to_https(port: int) -> bytes:
    plain = route.HeaderMatcher(name="x-forwarded-proto", string_match=matcher.StringMatcher(exact="http"))
    redirect = route.RedirectAction(
        https_redirect=True,
        port_redirect=port * (port != 443),
        response_code=route.RedirectActionRedirectResponseCode.PERMANENT_REDIRECT,
    )
    match = route.RouteMatch(prefix="/", headers=[plain])
    return _listed([route.Route(match=match, redirect=redirect, typed_per_filter_config=routes.PUBLIC)])


def challenge(path: str, content: str) -> bytes:
    return _listed([routes.answer(route.RouteMatch(path=path), 200, content)])


def _listed(own: Iterable[route.Route]) -> bytes:
    return bytes(route.VirtualHost(routes=list(own)))


def _under(prefix: str, own: Iterable[route.Route], in_tree: bool) -> bytes:
    if not in_tree:
        return _listed(own)
    action = xds.TypedExtensionConfig(name="routes", typed_config=Packed.pack(route.RouteList(routes=list(own))))
    branches = tree.MatcherMatcherTreeMatchMap(map={prefix: tree.MatcherOnMatch(action=action)})
    path = Packed.pack(matcher.HttpRequestHeaderMatchInput(header_name=":path"))
    by_path = tree.MatcherMatcherTree(
        input=xds.TypedExtensionConfig(name="path", typed_config=path), prefix_match_map=branches
    )
    return bytes(route.VirtualHost(matcher=tree.Matcher(matcher_tree=by_path)))


@cache
def _table_head(name: str) -> bytes:
    """A route that does not say whom it admits admits nobody."""
    added = {"x-real-ip": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%", "x-forwarded-host": "%REQ(:authority)%"}
    return bytes(
        route.RouteConfiguration(
            name=name,
            typed_per_filter_config=routes.CLOSED,
            request_headers_to_add=[filters.header(*each) for each in added.items()],
            # A service that passes on another's answer would have its own request tried again.
            response_headers_to_remove=[UNREACHED_HEADER],
            ignore_port_in_host_matching=True,
            max_direct_response_body_size_bytes=MAX_LISTING,
        )
    )


@cached
def _host_head(hostname: str) -> bytes:
    return bytes(route.VirtualHost(name=hostname, domains=[hostname])) + _retries()


@cache
def _retries() -> bytes:
    """Only where no replica can have seen the request. The last try takes a spare way, if there is one."""
    elsewhere = route.RetryPolicyRetryHostPredicate(
        name="elsewhere", typed_config=Packed.pack(previous_hosts.PreviousHostsPredicate())
    )
    spare = previous_priorities.PreviousPrioritiesConfig(update_frequency=RETRIES)
    policy = route.RetryPolicy(
        retry_on="connect-failure,refused-stream,reset-before-request,retriable-headers",
        retriable_headers=[route.HeaderMatcher(name=UNREACHED_HEADER, present_match=True)],
        num_retries=RETRIES,
        retry_host_predicate=[elsewhere],
        retry_priority=route.RetryPolicyRetryPriority(name="spare", typed_config=Packed.pack(spare)),
        host_selection_retry_max_attempts=20,
        retry_back_off=route.RetryPolicyRetryBackOff(base_interval=timedelta(milliseconds=10)),
    )
    return bytes(route.VirtualHost(retry_policy=policy))
