"""Where the gateway listens and who can reach it, as follows from the settings."""

import errno
import hashlib
import ipaddress
import os
import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from moorage.config.server import Settings
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.wire.channels import OWN_NAME
from moorage_chassis.rpc.addresses import SOCKET
from moorage_server.authority import Authority
from moorage_server.layout import Layout, socket_of

HOSTS_SOCKET = SOCKET + socket_of("hosts")


class Exposure:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ip = ip = ipaddress.ip_address(settings.host)
        self.is_public = bool(settings.address) or not ip.is_loopback
        self.tls = self.is_public or bool(settings.tls_certificate) if settings.tls is None else settings.tls
        self.runs_jobs = not self.is_public if settings.local is None else settings.local
        host = f"[{ip}]" if ip.version == 6 else str(ip)
        loopback = "[::1]" if ip.version == 6 else "127.0.0.1"
        self.own_address = f"{loopback if ip.is_unspecified else host}:{settings.port}"
        """For this machine."""
        name = settings.address or (socket.gethostname() if ip.is_unspecified else host)
        self.public_address = (name if urlsplit(f"//{name}").port else f"{name}:{settings.port}") * self.is_public

    @property
    def url(self) -> str:
        return "https://" * self.tls + (self.public_address or self.own_address)

    def certificates(self, layout: Layout) -> dict[str, Any]:
        """The TLS part of the gateway's configuration."""
        settings = self._settings
        own = str(Authority(layout.keys).certify(self._names(), layout.run))
        config: dict[str, Any] = {"tls": self.tls, "own": [own, own], "shown": [own, own]}
        if not (settings.tls_certificate or settings.tls_key):
            return config
        if not (self.tls and settings.tls_certificate):
            raise InvalidArgument("`tls_certificate` needs TLS, and `tls_key` needs `tls_certificate`.")
        files = [settings.tls_certificate, settings.tls_key or settings.tls_certificate]
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(files[0], files[1], password="")
        except OSError as error:
            cause = "they are not a PEM certificate and its key, without a passphrase"
            raise InvalidArgument(
                f"Cannot use {' and '.join(files)}: {cause if isinstance(error, ssl.SSLError) else error.strerror}."
            ) from None
        # A renewed certificate must not find the old Envoy adopted.
        return config | {"shown": files, "digest": hashlib.sha256(Path(files[0]).read_bytes()).hexdigest()}

    def _names(self) -> set[str]:
        names = {OWN_NAME, "localhost", "127.0.0.1", "::1", urlsplit(f"//{self.public_address}").hostname or OWN_NAME}
        if not self._ip.is_unspecified:
            return {*names, str(self._ip)}
        interfaces = psutil.net_if_addrs().values()
        return names | {each.address for own in interfaces for each in own if each.family == socket.AF_INET}


def check_port(host: str, port: int, advice: str) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise FailedPrecondition(f"This machine has no address {host}. Try `--host 0.0.0.0`.") from None
        raise FailedPrecondition(
            f"Cannot use port {port}: {os.strerror(error.errno or 0).lower()}. {advice}."
        ) from None
