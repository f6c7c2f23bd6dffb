"""`moorage serve envoy`: one of several Envoys in front of services on other machines."""

import ipaddress
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socket import AF_INET, AF_INET6

from moorage.config.server import Settings
from moorage.errors import InvalidArgument, Unavailable
from moorage.home import write_private
from moorage_chassis.rpc import addresses
from moorage_gateway.admin import ADMIN_SOCKET, Admin
from moorage_server import envoy_config
from moorage_server.exposure import check_port
from moorage_server.layout import SERVICES, Layout
from moorage_server.network import ENVOY, HOSTS_PORT, READY_PORT, Network

POLL = 0.1
# Longer than proxy takes to find a new leader. Past it, the API is worth serving without users' services.
AWAIT_SERVICES = 45.0
GRACE = 20.0


def run_envoy(layout: Layout, settings: Settings, network: Network) -> None:
    """Returns once it was told to stop, and has drained."""
    host, port = _checked_place(settings, network)
    leaving = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: leaving.set())
    config = envoy_config.of(layout, settings, network) | {
        "host": host,
        "port": port,
        "hosts": str(addresses.Place(host, port + HOSTS_PORT)),
        "admin": ADMIN_SOCKET,
    }
    with tempfile.TemporaryDirectory(dir=layout.run) as folder, _Readiness(host, port + READY_PORT) as readiness:
        write_private(file := Path(folder) / "envoy.json", json.dumps(config))
        admin, argv = Admin(Path(folder)), [sys.executable, "-m", "moorage_gateway", str(file)]
        threading.Thread(target=readiness.serve_forever, daemon=True).start()
        # In a session of its own, or Ctrl-C would end it before it has drained.
        with subprocess.Popen(argv, cwd=folder, start_new_session=True) as envoy:
            try:
                _watch(envoy, admin, readiness, leaving)
                readiness.is_ready = False
                _drain(admin, settings.shutdown_delay)
            finally:
                envoy.terminate()
                readiness.shutdown()


def _checked_place(settings: Settings, network: Network) -> addresses.Place:
    if missing := [name for name in SERVICES if addresses.is_socket(network.peers[name])]:
        raise InvalidArgument(f"`serve envoy` needs --peers, or a --peer for {', '.join(missing)}.")
    (place,) = addresses.places(network.listening(ENVOY))
    try:
        ipaddress.ip_address(place.host)
    except ValueError:
        raise InvalidArgument("Envoy's --listen needs an IP address, or 0.0.0.0 for all.") from None
    for offset in range(READY_PORT + 1):
        check_port(place.host, place.port + offset, "--listen takes its port and the three after it")
    return place


def _watch(envoy: "subprocess.Popen[bytes]", admin: Admin, readiness: "_Readiness", leaving: threading.Event) -> None:
    live_since = None
    while not leaving.is_set():
        time.sleep(1 if readiness.is_ready else POLL)
        if envoy.poll() is not None:
            raise Unavailable(f"Envoy has ended with code {envoy.returncode}.")
        with suppress(OSError):
            if not readiness.is_ready and admin.is_live():
                live_since = live_since or time.monotonic()
                readiness.is_ready = admin.serves_services() or time.monotonic() - live_since > AWAIT_SERVICES


def _drain(admin: Admin, delay: float) -> None:
    """Each reply now ends its connection, and so callers move on while the balancer in front catches up."""
    with suppress(OSError):
        admin.close_after_replies()
        time.sleep(delay)
        admin.stop_accepting()
        deadline = time.monotonic() + GRACE
        while admin.requests_under_way() and time.monotonic() < deadline:
            time.sleep(POLL)


class _Readiness(ThreadingHTTPServer):
    is_ready = False

    def __init__(self, host: str, port: int) -> None:
        self.address_family = AF_INET6 if ":" in host else AF_INET
        super().__init__((host, port), _Answer)

    def handle_error(self, request: object, client_address: object) -> None:
        """A probe has hung up."""


class _Answer(BaseHTTPRequestHandler):
    server: _Readiness
    timeout = 5

    def do_GET(self) -> None:
        status = HTTPStatus.OK if self.server.is_ready else HTTPStatus.SERVICE_UNAVAILABLE
        self.send_response_only(status if self.path == "/ready" else HTTPStatus.NOT_FOUND)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds."""
