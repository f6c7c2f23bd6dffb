"""The settings of the offers service."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from moorage.api.offers.v1.backends_pb2 import BackendSpec


@dataclass(frozen=True)
class Policy:
    folder: str
    """Of CSV files. Empty means gpuhunt's own sources."""
    refresh_interval: timedelta
    backends: Mapping[str, Sequence[BackendSpec]]
    """By project."""
