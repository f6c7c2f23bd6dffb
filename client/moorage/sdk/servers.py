"""The servers that `moorage login` has saved, and the choice of one."""

import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from moorage.errors import FailedPrecondition, InvalidArgument, NotFound, Unauthenticated, Unavailable
from moorage.home import home, is_locked, write_private
from moorage.sdk.profile import PROFILE_FILE, Profile, clean_token
from moorage.wire.account_rules import FIRST_PROJECT

SERVERS_FILE = "servers.json"
EMBEDDED = "local"


@dataclass
class Servers:
    default: str = EMBEDDED
    saved: dict[str, Profile] = field(default_factory=dict)
    embedded_project: str = FIRST_PROJECT
    homes: dict[str, str] = field(default_factory=dict)
    """For each project that `moorage project add` has named, its server."""

    @classmethod
    def read(cls) -> "Servers":
        path = home() / SERVERS_FILE
        try:
            stored = json.loads(path.read_bytes())
            return cls(**{**stored, "saved": {name: Profile(**each) for name, each in stored["saved"].items()}})
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (ValueError, TypeError, LookupError, AttributeError):
            raise FailedPrecondition(f"{path} is damaged. Mend it, or remove it and log in again.") from None

    @classmethod
    @contextmanager
    def changing(cls) -> Iterator["Servers"]:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        with (home() / "servers.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield (servers := cls.read())
            write_private(home() / SERVERS_FILE, json.dumps(asdict(servers), indent=2))

    def check(self, name: str) -> str:
        if name != EMBEDDED and name not in self.saved:
            known = ", ".join(f"`{each}`" for each in (EMBEDDED, *self.saved))
            raise NotFound(f"No server is saved as `{name}`. There are {known}. `moorage login URL` adds one.")
        return name

    def choose(self, name: str, project: str) -> None:
        self.default = self.check(name)
        if name == EMBEDDED:
            self.embedded_project = project
        else:
            self.saved[name] = replace(self.saved[name], project=project)

    def forget(self, name: str) -> None:
        del self.saved[name]
        self.homes = {project: server for project, server in self.homes.items() if server != name}
        self.default = EMBEDDED if self.default == name else self.default


def find_profile(
    server: str | Profile | None, token: str | None, project: str | None, autostart: bool, notify: Callable[[str], None]
) -> Profile:
    """Arguments win over the variables, and those over what is saved. A project may be given as `SERVER/NAME`."""
    named, _, project = (project or os.environ.get("MOORAGE_PROJECT") or "").rpartition("/")
    if isinstance(server, Profile):
        return replace(server, project=project or server.project)
    servers = Servers.read()
    if named and server not in (None, named):
        raise InvalidArgument(f"The project is on `{named}`, and the server is {server}.")
    server = server or (servers.check(named) if named else os.environ.get("MOORAGE_SERVER"))
    server = server or servers.homes.get(project, servers.default)
    # The variable's token is meant for one server, and must not be sent to another that is saved.
    is_elsewhere = server in (EMBEDDED, *servers.saved) and server != (
        os.environ.get("MOORAGE_SERVER") or servers.default
    )
    token = clean_token(token or ("" if is_elsewhere else os.environ.get("MOORAGE_TOKEN", "")))
    if server == EMBEDDED:
        found = replace(_embedded(autostart, notify), name=EMBEDDED, project=servers.embedded_project)
    else:
        found = servers.saved.get(server) or _by_address(server, servers)
    if not (token := token or found.token):
        raise Unauthenticated(f"No token is set for {server}. Run `moorage login {server}`, or set MOORAGE_TOKEN.")
    return replace(found, token=token, project=project or found.project)


def _by_address(url: str, servers: Servers) -> Profile:
    given = Profile.at(url, "", os.environ.get("MOORAGE_CA", ""))
    saved = next((each for each in servers.saved.values() if each.url == given.url), given)
    return replace(saved, ca=given.ca or saved.ca)


def _embedded(autostart: bool, notify: Callable[[str], None]) -> Profile:
    folder = home()
    if not (is_locked(folder / "server.pid") and (folder / "run" / "ready").exists()):
        if not autostart:
            raise Unavailable("The server is not running. `moorage up --detach` starts it.")
        notify("Starting Moorage in the background. `moorage down` stops it.")
        command = [sys.executable, "-P", "-m", "moorage", "up", "--detach"]
        variables = {**os.environ, "MOORAGE_SERVER": EMBEDDED}  # or `up` would make itself the default
        up = subprocess.run(command, env=variables, input="", capture_output=True, text=True, check=False)
        if up.returncode:
            raise FailedPrecondition(up.stderr.strip())
    try:
        return Profile.read(folder)
    except (OSError, ValueError, TypeError):
        message = f"{folder / PROFILE_FILE} is missing or damaged. `moorage down` and `moorage up` write it again."
        raise FailedPrecondition(message) from None
