"""Where the console listens, and how it reaches the gateway."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tls:
    ca: str
    """The certificate of the server's own CA."""
    shown: str
    """The file with the certificate that the services' port shows."""


@dataclass(frozen=True)
class Policy:
    socket: str
    gateway: str
    """`HOST:PORT`. Users' services are on the next port."""
    tls: Tls | None
