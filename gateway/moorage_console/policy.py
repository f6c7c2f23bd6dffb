"""Where the console listens, and how it reaches the gateway."""

from dataclasses import dataclass

from moorage_chassis.rpc.peers import Identity


@dataclass(frozen=True)
class Tls:
    ca: str
    """The certificate of the server's own CA."""
    shown: str
    """The file with the certificate that the services' port shows. Empty if that is one of this CA's."""


@dataclass(frozen=True)
class Policy:
    listen: str
    identity: Identity | None
    gateway: str
    """The API's address. Users' services are on the next port."""
    tls: Tls | None
