"""What an agent is started with."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from moorage.home import write_private

CONFIG_FILE = "agent.json"


@dataclass(frozen=True)
class Config:
    gateway: str
    token: str = field(repr=False)
    state: str
    docker_host: str = ""
    ca: str = ""
    """The certificate of the server's own CA. Empty without TLS."""
    installed: bool = False
    """It runs from a bundle in `state`, and the rest applies. The server's own agent does not."""
    instance: str = ""
    forwarded: bool = False
    env: dict[str, str] = field(default_factory=dict, repr=False)
    started_by: str = ""
    account: str = ""
    """Process jobs run as this one."""
    shutdown_after: float = 0
    """Set only on a rented machine: how many seconds it may be idle and without the server."""
    notice_style: str = ""
    notice_address: str = ""
    """Set only on a spot machine: where its provider gives notice."""

    @classmethod
    def read(cls, file: Path) -> Config:
        """A later release may have written it."""
        keys = json.loads(file.read_bytes())
        return cls(**{each.name: keys[each.name] for each in fields(cls) if each.name in keys})

    @property
    def docker(self) -> str:
        return self.docker_host or self.env.get("DOCKER_HOST") or "unix:///var/run/docker.sock"

    def save(self) -> None:
        write_private(Path(self.state, CONFIG_FILE), json.dumps(asdict(self)))
