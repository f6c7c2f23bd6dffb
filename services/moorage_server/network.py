"""Where the services of an installation listen, and find each other."""

import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from moorage_chassis.rpc import addresses
from moorage_server.layout import SERVICES, socket_of

ENVOY = "envoy"
# Counted from the API's port, for an Envoy that `moorage serve` runs. Users' services are on the next.
HOSTS_PORT, READY_PORT = 2, 3

SOCKETS = {name: addresses.SOCKET + socket_of(name) for name in SERVICES}


@dataclass(frozen=True)
class Network:
    """By default, everything is on sockets in the home."""

    peers: Mapping[str, str] = field(default_factory=lambda: SOCKETS)
    listen: Mapping[str, str] = field(default_factory=dict)
    """For the services of this process that do not listen where `peers` says."""
    advertise: str = ""
    envoy: str = ""
    """Empty where Envoy runs beside the services."""

    def listening(self, service: str) -> str:
        return self.listen.get(service) or self.peers[service]

    def own_address(self, service: str) -> str:
        """Where this replica, and no other, is reached."""
        if addresses.is_socket(address := self.listening(service)):
            return address
        host, port = addresses.places(address)[0]
        with suppress(ValueError):
            host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
        return str(addresses.Place(self.advertise or host, port))


def side_of(address: str, name: str) -> str:
    """Where the replicas at this address serve what is not gRPC."""
    if addresses.is_socket(address):
        return addresses.SOCKET + socket_of(name)
    return addresses.shifted(address, addresses.SIDE_PORT)
