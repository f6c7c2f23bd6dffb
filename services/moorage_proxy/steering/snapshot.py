"""What one Envoy should have."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from moorage_proxy.landscape import Landscape, Site

# The names of the route tables, the first of which is a listener's too, and of the gateways' listeners.
PATHS, DOMAINS = "paths", "domains"
HTTP_LISTENER, HTTPS_LISTENER = "http", "https"
# Ends the version of a check that passes. Envoy tells a new leader its versions at once, and its reports may come late.
PASSING = "+"

_TYPES = "type.googleapis.com/envoy."


class Kind(StrEnum):
    CLUSTER = f"{_TYPES}config.cluster.v3.Cluster"
    ENDPOINTS = f"{_TYPES}config.endpoint.v3.ClusterLoadAssignment"
    LISTENER = f"{_TYPES}config.listener.v3.Listener"
    FILTER = f"{_TYPES}config.core.v3.TypedExtensionConfig"
    SECRET = f"{_TYPES}extensions.transport_sockets.tls.v3.Secret"
    ROUTES = f"{_TYPES}config.route.v3.RouteConfiguration"


class Resource(NamedTuple):
    kind: Kind
    name: str
    version: str
    body: bytes
    needs: tuple[tuple[Kind, str], ...] = ()
    """What Envoy will ask for once it has this."""


@dataclass(frozen=True)
class Snapshot:
    landscape: Landscape | None = None
    resources: Mapping[Kind, Mapping[str, Resource]] = field(default_factory=lambda: {kind: {} for kind in Kind})
    sites: Mapping[str, Site] = field(default_factory=dict)
    cold: frozenset[str] = frozenset()
    """The clusters whose routes make requests wait."""
    tunnelled: frozenset[str] = frozenset()
    """By attempt."""
