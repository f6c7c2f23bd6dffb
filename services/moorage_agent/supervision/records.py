"""What the agent and a supervisor tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Order:
    """A job that is ready to start: `container` if that is set, or else `argv`."""

    folder: str
    stop_signal: str
    stop_grace: float
    log_quota: int
    max_duration: float | None = None
    """As it stands at the start. The agent may tell the supervisor of another."""
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    container: str = ""
    docker_host: str = ""
    docker_version: str = ""
    identity: list[int] = field(default_factory=list)
    """A process job's uid, its gid and any further groups. Empty for the agent's own."""
    root: str = ""
    """A process job's folder."""
    home: str = ""
    guarded_mounts: list[str] = field(default_factory=list)
    """Where a container has folders of the host that only its account may read."""
    session_prelude: str = ""
    """What a shell in the container runs first."""
    node_key: str = ""
    """The private key that the nodes of its run share."""
    node_address: str = ""
    offered_port: int = 0
    """A replica's `$PORT`."""
    gpu_ids: list[str] = field(default_factory=list)
    run: dict[str, str] = field(default_factory=dict)
    """Its `project`, `run_id` and `run_name`, for a server that has lost its record."""

    def credentials(self) -> dict[str, Any]:
        """As subprocess takes them."""
        if not self.identity:
            return {}
        uid, gid, *groups = self.identity
        return {"user": uid, "group": gid, "extra_groups": groups}


@dataclass
class Status:
    """How far a job has come. Its last process has ended once `finish_ns` is set."""

    start_ns: int = 0
    supervisor: int = 0
    """Its process id."""
    cwd: str = ""
    finish_ns: int = 0
    reason: str = "unspecified"
    """The name of an `AttemptReason`."""
    message: str = ""
    exit_code: int | None = None
    log_dropped: int = 0
