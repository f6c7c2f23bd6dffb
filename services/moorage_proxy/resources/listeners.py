"""Where Envoy listens for services."""

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls

from moorage_chassis.envoy.limits import HEADERS_TIMEOUT
from moorage_proxy.landscape import Keys
from moorage_proxy.policy import Limits, Listening
from moorage_proxy.resources import filters, guards, messages
from moorage_proxy.resources.packing import cached, cached_few, resource
from moorage_proxy.steering.snapshot import DOMAINS, HTTP_LISTENER, HTTPS_LISTENER, PATHS, Kind, Resource


@cached_few
def paths(listening: Listening, limits: Limits, credential: str) -> Resource:
    """With a certificate it takes both HTTP and HTTPS."""
    own = _listener(PATHS, listening.host, listening.paths_port)
    own.filter_chains.append(_chain(PATHS, limits, credential))
    if listening.paths_certificate:
        secure = _chain(PATHS, limits, credential)
        secure.filter_chain_match = listener.FilterChainMatch(transport_protocol="tls")
        secure.transport_socket = messages.tls_from_files(*listening.paths_certificate)
        own.filter_chains.append(secure)
        own.listener_filters.append(messages.tls_inspector())
    return resource(Kind.LISTENER, PATHS, own, *_needs(PATHS))


@cached_few
def plain_domains(listening: Listening, limits: Limits, credential: str) -> Resource:
    own = _listener(HTTP_LISTENER, listening.host, listening.http_port)
    own.filter_chains.append(_chain(DOMAINS, limits, credential))
    return resource(Kind.LISTENER, HTTP_LISTENER, own, *_needs(DOMAINS))


@cached_few
def secure_domains(listening: Listening, limits: Limits, credential: str, hostnames: tuple[str, ...]) -> Resource:
    """Envoy adds a host name's chain without touching the connections of the others."""
    head = _listener(HTTPS_LISTENER, listening.host, listening.https_port)
    head.listener_filters.append(messages.tls_inspector())
    body = b"".join([bytes(head), *(_secure_chain(hostname, limits, credential) for hostname in hostnames)])
    return resource(Kind.LISTENER, HTTPS_LISTENER, body, *_needs(DOMAINS), *((Kind.SECRET, each) for each in hostnames))


@cached
def secret(hostname: str, keys: Keys) -> Resource:
    certificate = tls.TlsCertificate(
        certificate_chain=core.DataSource(inline_string=keys.chain),
        private_key=core.DataSource(inline_string=keys.private_key),
    )
    return resource(Kind.SECRET, hostname, tls.Secret(name=hostname, tls_certificate=certificate))


def _listener(name: str, host: str, port: int) -> listener.Listener:
    return listener.Listener(name=name, address=messages.tcp_address(host, port), enable_reuse_port=False)


def _chain(routes: str, limits: Limits, credential: str) -> listener.FilterChain:
    manager = filters.connection_manager(routes, limits, credential)
    return listener.FilterChain(filters=[listener.Filter(name="http", typed_config=manager)])


@cached
def _secure_chain(hostname: str, limits: Limits, credential: str) -> bytes:
    chain = _chain(DOMAINS, limits, credential)
    chain.filter_chain_match = listener.FilterChainMatch(server_names=[hostname])
    # With a limit, so that a certificate which Envoy refuses does not hold up the others.
    source = tls.SdsSecretConfig(name=hostname, sds_config=messages.from_proxy(HEADERS_TIMEOUT))
    chain.transport_socket = messages.downstream_tls(tls_certificate_sds_secret_configs=[source])
    return bytes(listener.Listener(filter_chains=[chain]))


def _needs(routes: str) -> list[tuple[Kind, str]]:
    return [(Kind.ROUTES, routes), *((Kind.FILTER, name) for name in guards.TYPES)]
