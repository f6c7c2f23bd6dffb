"""Channels between services: balanced over the replicas, and with mutual TLS if there is an identity."""

import json
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from moorage.wire import channels
from moorage_chassis.rpc import addresses

SERVICES_NAME = "services.moorage.internal"
"""The one name in every replica's certificate."""
ACCEPTING = "moorage.accepting"
"""The health that a replica has until it is told to stop."""
PING_SECONDS = 10

_BALANCED = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ACCEPTING}}
_BALANCING = {"grpc.service_config": json.dumps(_BALANCED)}
_OPTIONS = {
    **dict(channels.CHANNEL_OPTIONS),
    "grpc.service_config_disable_resolution": 1,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # A frozen replica must stop getting its share of the calls about when its lease runs out.
    "grpc.keepalive_time_ms": PING_SECONDS * 1000,
    "grpc.keepalive_timeout_ms": PING_SECONDS * 1000,
    "grpc.http2.ping_timeout_ms": PING_SECONDS * 1000,
}


@dataclass(frozen=True)
class Identity:
    """Files in PEM."""

    ca: Path
    own: Path
    """A key and its certificate."""

    def as_caller(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.ca.read_bytes(), self.own.read_bytes(), self.own.read_bytes())

    def as_server(self) -> grpc.ServerCredentials:
        own = self.own.read_bytes()
        return grpc.ssl_server_credentials([(own, own)], self.ca.read_bytes(), require_client_auth=True)

    def as_side_server(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_verify_locations(self.ca)
        context.load_cert_chain(self.own)
        context.verify_mode = ssl.CERT_REQUIRED
        return context


def dial(address: str, identity: Identity | None = None, *, is_one: bool = False) -> grpc.aio.Channel:
    """With `is_one` no other replica will do, so it is called even once it has been told to stop."""
    if addresses.is_socket(address):
        return channels.dial(address)
    target, options = addresses.target(address), list((_OPTIONS if is_one else _OPTIONS | _BALANCING).items())
    if identity is None:
        return grpc.aio.insecure_channel(target, options)
    options.append(("grpc.ssl_target_name_override", SERVICES_NAME))
    return grpc.aio.secure_channel(target, identity.as_caller(), options)
