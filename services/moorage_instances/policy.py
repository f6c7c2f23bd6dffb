"""The settings of the instances service."""

from dataclasses import dataclass
from datetime import timedelta

from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.deadlines import provisioning_deadline
from moorage_clouds.policy import CloudPolicy

MISSED_HEARTBEATS = 4


@dataclass(frozen=True)
class Gateway:
    """How hosts reach the gateway."""

    address: str
    """`HOST:PORT`. Empty if it listens on loopback and has no other address."""
    port: int
    tls: bool
    ca: str
    """The certificate of the server's CA, in PEM."""
    socket: str
    """The address to which reverse forwards lead. It always has TLS."""


@dataclass(frozen=True)
class Policy:
    heartbeat_interval: timedelta
    silence_limit: timedelta
    gateway: Gateway
    clouds: CloudPolicy
    max_offers: int
    provisioning_timeout: timedelta | None
    shutdown_after: timedelta
    sample_interval: timedelta
    dcgm_port: int
    users_change_own_hosts: bool = True

    def provisioning_limit(self, offer: Offer) -> timedelta:
        return self.provisioning_timeout or provisioning_deadline(offer.backend, offer.instance_type)

    @property
    def unreachable_after(self) -> timedelta:
        return self.heartbeat_interval * MISSED_HEARTBEATS
