"""Envoy's admin interface, on a socket in a private folder."""

import http.client
import json
import socket
from contextlib import chdir, closing
from pathlib import Path
from typing import Any

ADMIN_SOCKET = "admin.sock"
UNDER_WAY = r"http\.[^.]+\.downstream_rq_active"
SERVICES_LISTENER = "paths"
TIMEOUT = 5


class Admin:
    """Each method raises OSError while Envoy does not answer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_live(self) -> bool:
        return self._ask("GET", "/ready").strip() == b"LIVE"

    def serves_services(self) -> bool:
        return any(each["name"] == SERVICES_LISTENER for each in self._read("/listeners", "listener_statuses"))

    def requests_under_way(self) -> int:
        gauges = self._read("/stats", "stats", "&filter=downstream_rq_active")
        return sum(each.get("value", 0) for each in gauges if not each.get("name", "").startswith("http.admin."))

    def close_after_replies(self) -> None:
        self._ask("POST", "/healthcheck/fail")

    def stop_accepting(self) -> None:
        self._ask("POST", "/drain_listeners")

    def _read(self, path: str, key: str, query: str = "") -> Any:
        return json.loads(self._ask("GET", f"{path}?format=json{query}")).get(key, [])

    def _ask(self, method: str, path: str) -> bytes:
        with closing(http.client.HTTPConnection("admin")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT)
            with chdir(self._folder):  # a socket's whole path may be too long
                connection.sock.connect(ADMIN_SOCKET)
            connection.request(method, path)
            return connection.getresponse().read()
