"""What a rented machine runs at its first boot: it finds the server, joins, and installs the agent.

It travels in the machine's user data together with `script`, and uses the standard library alone.
"""

from __future__ import annotations

import http.client
import importlib
import json
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import sys
import tarfile
import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

CONNECT_TIMEOUT = 4
# The server may have to fetch the agent's libraries first.
ANSWER_TIMEOUT = 600
PAUSE = 0.5
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def main(script: Any, facts: dict[str, Any]) -> None:
    """A machine that gets no agent shuts down, since nothing else on it would."""
    os.environ["PATH"] = PATH
    try:
        _let_server_in(facts["user"], facts["public_key"])
        if facts["docker"]:
            _start_docker()
        keys = _fetch_agent(script, facts)
        sys.path.insert(0, str(script.agent_folder() / "current"))
        importlib.import_module("moorage_agent.installing.activation").activate(script.agent_folder(), keys)
    except BaseException:
        subprocess.run(["shutdown", "-h", "now"], check=False)
        raise


def _let_server_in(user: str, public_key: str) -> None:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        print(f"There is no account {user}, so the server cannot log in.", flush=True)
        return
    folder = Path(account.pw_dir, ".ssh")
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "authorized_keys").open("a") as keys:
        keys.write(f"\nrestrict,port-forwarding {public_key} moorage\n")
    for path in (folder, folder / "authorized_keys"):
        os.chown(path, account.pw_uid, account.pw_gid)


def _start_docker() -> None:
    """Without it the machine still runs jobs that need no container."""
    if not shutil.which("dockerd") and shutil.which("apt-get"):
        apt = ["apt-get", "--yes", "--quiet", "--option", "DPkg::Lock::Timeout=120"]
        for words in (["update"], ["install", "docker.io"]):
            subprocess.run([*apt, *words], env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}, check=False)
    if os.path.isdir("/run/systemd/system"):
        subprocess.run(["systemctl", "start", "docker"], check=False)


def _fetch_agent(script: Any, facts: dict[str, Any]) -> dict[str, Any]:
    """Returns its configuration."""
    routes = [(facts["address"], facts["ca"] * facts["tls"])] * bool(facts["address"])
    routes.append((f"127.0.0.1:{facts['forwarded_port']}", facts["ca"]))
    request = {"secret": facts["secret"], "hostname": "rented", "request_id": str(uuid.uuid4())}
    deadline, failures = time.monotonic() + facts["patience"], set()
    while time.monotonic() < deadline:
        for address, ca in routes:
            try:
                joined = json.load(_ask(address, ca, facts["name"], "/v1/agent:join", body=json.dumps(request)))
                path = f"/v1/agent/bundle?{urlencode(script.platform_facts())}"
                script.unpack(
                    _ask(address, ca, facts["name"], path, token=joined["agent_token"]), script.agent_folder()
                )
            except (OSError, ValueError, http.client.HTTPException, tarfile.TarError, script.Problem) as error:
                if (failure := f"{address}: {error}") not in failures:
                    failures.add(failure)
                    print(failure, flush=True)
                continue
            notice = facts["notice"] or {"style": "", "address": "", "variable": ""}
            return {
                "instance": joined["instance"]["id"],
                "token": joined["agent_token"],
                "env": joined["env"],
                "gateway": address,
                "ca": ca,
                "forwarded": address == routes[-1][0],
                "shutdown_after": facts["shutdown_after"],
                "notice_style": notice["style"],
                "notice_address": os.environ.get(notice["variable"]) or notice["address"],
            }
        time.sleep(PAUSE)
    raise SystemExit("The server could not be reached.")


def _ask(address: str, ca: str, name: str, path: str, body: str = "", token: str = "") -> http.client.HTTPResponse:
    place = urlsplit(f"//{address}")
    link = socket.create_connection((place.hostname, place.port or 0), CONNECT_TIMEOUT)
    if ca:
        link = ssl.create_default_context(cadata=ca).wrap_socket(link, server_hostname=name)
    link.settimeout(ANSWER_TIMEOUT)
    connection = http.client.HTTPConnection(name)
    connection.sock = link
    headers = {"content-type": "application/json", **({"authorization": f"Bearer {token}"} if token else {})}
    connection.request("POST" if body else "GET", path, body or None, headers)
    if (response := connection.getresponse()).status != http.client.OK:
        raise OSError(f"it answered {response.status}: {response.read(500).decode(errors='replace')}")
    return response
