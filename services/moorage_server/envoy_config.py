"""What the gateway's Envoy is told at its start."""

from typing import Any

from moorage.config.server import Settings
from moorage_chassis.envoy.credentials import OWN_ENVOY, credential_for
from moorage_chassis.envoy.names import RELAY_CLUSTER
from moorage_gateway.parts import PAGES_CLUSTER
from moorage_server import wiring
from moorage_server.exposure import HOSTS_SOCKET, Exposure
from moorage_server.layout import Layout
from moorage_server.network import Network, side_of


def of(layout: Layout, settings: Settings, network: Network) -> dict[str, Any]:
    sides = {RELAY_CLUSTER: "proxy", PAGES_CLUSTER: "console"}
    identity = wiring.identity(layout, settings)
    return {
        "host": settings.host,
        "port": settings.port,
        "hosts": HOSTS_SOCKET,
        "gateway_ports": {"http_port": settings.gateway_http_port, "https_port": settings.gateway_https_port},
        "upstreams": {**network.peers, **{name: side_of(network.peers[owner], name) for name, owner in sides.items()}},
        "identity": identity and {"ca": str(identity.ca), "own": str(identity.own)},
        "credential": credential_for(OWN_ENVOY, wiring.key(layout, "service").encode()),
        "program": settings.envoy,
        "threads": settings.envoy_threads,
        **Exposure(settings).certificates(layout),
    }
