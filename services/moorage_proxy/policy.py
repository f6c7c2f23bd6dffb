"""The settings of the proxy service."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple


class Listening(NamedTuple):
    """Where one Envoy listens."""

    host: str
    http_port: int
    https_port: int
    paths_port: int = 0
    """Only the server's own has it."""
    paths_certificate: tuple[str, str] | None = None
    """The files with its chain and its key."""


class Limits(NamedTuple):
    max_body_size: int
    idle_timeout: timedelta
    close_timeout: timedelta
    wake_timeout: timedelta


@dataclass(frozen=True)
class Policy:
    listening: Listening
    """As users see it."""
    limits: Limits
    wake_queue: int
    api_address: str
    api_ca: str
    api_has_tls: bool
    relay: str
    """Where the relay listens."""
    acme_directory: str
    acme_ca: str
    is_replicated: bool
