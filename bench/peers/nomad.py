"""Nomad in its development mode, which keeps its state in memory and asks for no token."""

import http.client
import itertools
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from bench.peers import daemon
from tests.support.waiting import free_port, until

PROGRAMS = ("nomad",)
# These would probe clouds' metadata addresses.
DENIED = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


class Nomad:
    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._connection = connection
        self._numbers = itertools.count()

    def submit(self, script: str) -> None:
        config = {"command": "/bin/bash", "args": ["-c", script]}
        task = {"Name": "task", "Driver": "raw_exec", "Config": config, "Resources": {"CPU": 1, "MemoryMB": 10}}
        group = {"Name": "group", "Tasks": [task]}
        self._call("/v1/jobs", {"Job": {"ID": f"job-{next(self._numbers)}", "Type": "batch", "TaskGroups": [group]}})

    def is_ready(self) -> bool:
        with suppress(OSError):
            return any(node["Status"] == "ready" for node in self._call("/v1/nodes"))
        self._connection.close()
        return False

    def _call(self, path: str, body: object = None) -> Any:
        self._connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        reply = self._connection.getresponse()
        text = reply.read()
        if reply.status != http.client.OK:
            raise OSError(text)
        return json.loads(text)


@contextmanager
def running() -> Iterator[Nomad]:
    port = free_port()
    settings = {
        "disable_update_check": True,
        "bind_addr": "127.0.0.1",
        "log_level": "WARN",
        "ports": {"http": port},
        "consul": {"address": "127.0.0.1:9", "auto_advertise": False, "server_auto_join": False},
        "client": {"options": {"fingerprint.denylist": DENIED, "driver.allowlist": "raw_exec"}},
    }
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "nomad.json")).write_text(json.dumps(settings))
        environment = {"PATH": os.environ["PATH"], "TMPDIR": scratch}
        with (
            daemon(Path(scratch, "log"), "nomad", "agent", "-dev", "-config", file, environment=environment),
            closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
        ):
            until((nomad := Nomad(connection)).is_ready, "Nomad's start")
            yield nomad
