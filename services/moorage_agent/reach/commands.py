"""The program that runs a session's command inside a job."""

from __future__ import annotations

import os
import shlex
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from moorage.wire.job_paths import LENT
from moorage_agent.programs import SYSTEM_PATH, find_program
from moorage_agent.supervision.records import Order

SHELL = 'SHELL=$(command -v bash || command -v sh); export SHELL; exec "$SHELL" "$@"'
_NO_SFTP = "echo 'The host has no sftp-server. Use `scp -O`, rsync or `moorage cp`.' >&2; exit 127"
# Docker's own would swallow Ctrl-P.
_UNLIKELY_KEYS = "ctrl-^,ctrl-_,ctrl-^,ctrl-_"


@dataclass(frozen=True)
class Command:
    argv: list[str]
    options: dict[str, Any]
    """For subprocess."""
    hang_up: list[str] = field(default_factory=list)
    """Tells it that its terminal is gone, where closing the terminal does not."""


def sftp_command(order: Order) -> str:
    program = find_program("sftp-server")
    return f"exec {f'{LENT}/sftp-server' if order.container else shlex.quote(program)}" if program else _NO_SFTP


def command_for(order: Order, line: str | None, variables: Mapping[str, str], *, terminal: bool) -> Command:
    """Without a line it is a shell. It is no login shell, which would reset the job's PATH."""
    arguments = ["sh", *(() if line is None else ("-c", line))]
    own_session = [find_program("setsid") or "setsid", *["--ctty"] * terminal]
    if not order.container:
        options = {"env": {**order.env, **variables}, "cwd": order.cwd, **order.credentials()}
        return Command([*own_session, "/bin/sh", "-c", SHELL, *arguments], options)
    if not (program := find_program("docker")):
        raise FileNotFoundError(0, "its host lacks the `docker` command")
    docker = [program, "--host", order.docker_host, "exec"]
    note = f"/dev/shm/.session-{uuid.uuid4().hex}"
    script = [order.session_prelude or ":", f'export PATH="$PATH:{LENT}"', *[f"echo $$ >{note}"] * terminal, SHELL]
    flags = ["--interactive", "--detach-keys", _UNLIKELY_KEYS, *["--tty"] * terminal]
    flags += [f"--env={name}={value}" for name, value in variables.items()]
    argv = [*docker, *flags, order.container, "/bin/sh", "-c", "; ".join(script), *arguments]
    hang_up = [*docker, order.container, "/bin/sh", "-c", f"kill -HUP $(cat {note}); rm {note}"] if terminal else []
    env = {"PATH": SYSTEM_PATH, "HOME": os.environ.get("HOME", "/"), "DOCKER_CLI_HINTS": "false"}
    return Command([*own_session, *argv], {"env": env}, hang_up)
