"""What the server runs on a host over SSH, before any of the agent is there. It uses the standard library alone.

It reads a line of JSON with an action and its request, which a bundle may follow, and prints one answer.
"""

from __future__ import annotations

import importlib
import json
import os
import platform
import shutil
import socket
import ssl
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

SYSTEM_FOLDER = Path("/var/lib/moorage")
LEAST_FREE_MB = 400
CONNECT_TIMEOUT = 4


class Problem(Exception):
    """Says what is wrong with the host, and what to do."""


def agent_folder() -> Path:
    """A home may be shared between hosts."""
    return Path.home() / ".moorage-agent" / socket.gethostname() if os.geteuid() else SYSTEM_FOLDER


def platform_facts() -> dict[str, str]:
    library, version = platform.libc_ver()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"machine": platform.machine(), "python": python, "glibc": version if library == "glibc" else ""}


def survey(request: dict[str, Any]) -> dict[str, Any]:
    folder, config = agent_folder(), _config(agent_folder())
    if request["docker"]:
        _check_docker(request["env"].get("DOCKER_HOST") or "unix:///var/run/docker.sock")
    if not (has_agent := _works(folder / "current")):
        check_room(folder)
    return {
        **platform_facts(),
        "folder": str(folder),
        "owner": config.get("instance", ""),
        "has_agent": has_agent,
        "reaches_gateway": _reaches(request["gateway"], request["ca"], request["name"]),
        "forwarded_port": int(config["gateway"].rpartition(":")[2]) if config.get("forwarded") else 0,
    }


def install(request: dict[str, Any]) -> dict[str, Any]:
    folder = agent_folder()
    if _config(folder).get("instance") not in (None, request["config"]["instance"]):
        subprocess.run([folder / "remove"], stdin=subprocess.DEVNULL, check=False)
    if request["bundle"]:
        unpack(sys.stdin.buffer, folder)
    sys.path.insert(0, str(folder / "current"))
    importlib.import_module("moorage_agent.installing.activation").activate(folder, request["config"])
    return {}


def last_words(request: dict[str, Any]) -> dict[str, Any]:
    log = agent_folder() / "agent.log"
    return {"line": _last_line(log.read_text(errors="replace")) if log.exists() else "nothing"}


def check_room(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if (free := shutil.disk_usage(existing).free >> 20) < LEAST_FREE_MB:
        raise Problem(
            f"Its disk is full: {existing} has {free} MB free, and the agent needs {LEAST_FREE_MB}. Make room"
        )


def unpack(bundle: IO[bytes], folder: Path) -> None:
    """Makes the bundle the current release, once it has been seen to work."""
    os.umask(0o022)
    (folder / "releases").mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700 if os.geteuid() else 0o711)  # jobs under other accounts use uv and pip from it
    release = Path(tempfile.mkdtemp(dir=folder / "releases"))
    try:
        release.chmod(0o755)
        with tarfile.open(fileobj=bundle, mode="r|gz") as archive:
            for member in archive:
                (path := release / member.name).parent.mkdir(parents=True, exist_ok=True)
                if content := archive.extractfile(member):
                    path.write_bytes(content.read())
                    path.chmod(member.mode)
                    os.utime(path, (member.mtime, member.mtime))
        if not (release / "RELEASE").exists():  # tarfile takes a cut between two files for the end
            raise tarfile.ReadError("unexpected end of data")
        if (trial := _try(release)).returncode:
            raise Problem(f"The agent does not run with its {sys.executable}: {_last_line(trial.stdout)}")
        os.sync()  # or a power cut could leave a current release of empty files
        (release / "link").symlink_to(release)
        (release / "link").replace(folder / "current")
    except BaseException:
        shutil.rmtree(release, ignore_errors=True)
        raise


def _works(release: Path) -> bool:
    """An upgrade of the host's Python breaks compiled libraries."""
    return release.exists() and not _try(release).returncode


def _try(release: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-S", "-E", "-c", "import moorage_agent.agent"]
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=release, text=True, errors="replace", check=False, **options)


def _config(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / "agent.json").read_bytes()))
    return {}


def _check_docker(host: str) -> None:
    path = host.removeprefix("unix://")
    if os.path.exists(path) and not os.access(path, os.R_OK | os.W_OK):
        raise Problem(
            f"Its account may not use Docker at {path}. Add it to the group `docker`, "
            "or give the fleet `runtime: process`"
        )


def _reaches(address: str, ca: str, name: str) -> bool:
    place = urlsplit(f"//{address}")
    with suppress(OSError):
        if place.hostname and place.port:
            with socket.create_connection((place.hostname, place.port), CONNECT_TIMEOUT) as link:
                if ca:
                    ssl.create_default_context(cadata=ca).wrap_socket(link, server_hostname=name).close()
                # A server's name may stand for this very host, as in a Debian /etc/hosts.
                return bool(ca) or not link.getpeername()[0].startswith("127.")
    return False


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]


def main() -> None:
    action, request = json.loads(sys.stdin.buffer.readline())
    try:
        answer = {"survey": survey, "install": install, "last_words": last_words}[action](request)
    except Problem as problem:
        answer = {"problem": str(problem)}
    except OSError as error:
        answer = {"problem": f"Cannot install the agent in {agent_folder()}: {error.strerror or error}"}
    print("moorage-answer", json.dumps(answer))


if __name__ == "__main__":
    main()
