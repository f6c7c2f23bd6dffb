"""Runs an Envoy that serves a gateway of another machine's server, until it is evicted."""

import hashlib
import json
import os
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from typing import NoReturn

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from moorage.api.proxy.v1.gateways_pb2 import CheckEnvoyRequest, EnvoyTicket
from moorage.api.proxy.v1.gateways_pb2_grpc import GatewayServiceStub
from moorage.cli.output import say
from moorage.errors import InvalidArgument, Unavailable
from moorage.home import home, write_private
from moorage.sdk.connection import Connection
from moorage.sdk.profile import Profile
from moorage.wire.messages import from_word
from moorage_server.exposure import check_port

CHECK_EVERY = 3.0


def join(token: str, host: str, ports: dict[str, int], threads: int) -> NoReturn:
    ticket = _ticket(token)
    ca, tls = ssl.DER_cert_to_PEM_cert(ticket.ca), ticket.tls
    for key, port in ports.items():
        check_port(host, port, f"--{key.replace('_', '-')} chooses another")
    connection = Connection(Profile(ticket.address, ticket.credential, tls=tls, ca=ca * tls, own_ca=tls), say)
    _check(connection)  # Envoy would try for ever without a word
    server = {"server": ticket.address, "ca": ca, "tls": tls, "credential": ticket.credential}
    own = {"listening": {"host": host, **ports}, "program": os.environ.get("MOORAGE_ENVOY", ""), "threads": threads}
    text = json.dumps(server | own)
    file = home() / "envoys" / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(file, text)
    say(f"Serving the gateway of {ticket.address}. Ctrl-C stops it.")
    with closing(connection), subprocess.Popen([sys.executable, "-m", "moorage_gateway", file]) as envoy:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    raise Unavailable(f"Envoy has ended with code {envoy.wait(CHECK_EVERY)}.")
                with suppress(Unavailable):
                    _check(connection)
        finally:
            envoy.terminate()


def _ticket(token: str) -> EnvoyTicket:
    ticket = from_word(EnvoyTicket, token)
    if not (ticket.address and ticket.credential.startswith("envoy.") and _is_intact(ticket.ca)):
        raise InvalidArgument("That is not a whole token from `moorage gateway invite`.")
    return ticket


def _is_intact(ca: bytes) -> bool:
    """If the API has no TLS, only tunnels use it, and they would fail without a word."""
    try:
        certificate = x509.load_der_x509_certificate(ca)
        certificate.verify_directly_issued_by(certificate)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        return False
    return True


def _check(connection: Connection) -> None:
    connection.call(lambda: GatewayServiceStub(connection.channel).CheckEnvoy(CheckEnvoyRequest()))
