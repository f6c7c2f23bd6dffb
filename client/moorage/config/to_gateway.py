"""A gateway's configuration as the API's message."""

import os
from collections.abc import Iterator
from pathlib import Path

from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.config.document import read_file
from moorage.config.infrastructure import Gateway
from moorage.config.problems import ConfigError, KeyPath
from moorage.wire.gateway_rules import violations_of_gateway


def gateway_spec(gateway: Gateway, folder: Path) -> GatewaySpec:
    """Local paths count from `folder`."""
    spec, certificate = _without_certificate(gateway), gateway.certificate
    if certificate and certificate.path:
        spec.supplied.chain = _text(folder, certificate.path)
        spec.supplied.private_key = _text(folder, certificate.key_path or certificate.path)
    elif certificate:
        spec.acme.SetInParent()
    return spec


def gateway_problems(gateway: Gateway, folder: Path) -> Iterator[tuple[KeyPath, str]]:
    """The server's own rules, so that they come with a line, and files that cannot be read."""
    yield from (((field,), phrase) for field, phrase in violations_of_gateway(_without_certificate(gateway)))
    for key in ("path", "key_path"):
        try:
            if path := getattr(gateway.certificate, key, None):
                _text(folder, path)
        except ConfigError as error:
            yield ("certificate", key), f"cannot be used: {error}"


def _without_certificate(gateway: Gateway) -> GatewaySpec:
    return GatewaySpec(**gateway.model_dump(include={"name", "domain", "default"}, exclude_none=True))


def _text(folder: Path, path: str) -> str:
    return read_file(folder / os.path.expanduser(path)).decode(errors="replace").replace("\0", "")
