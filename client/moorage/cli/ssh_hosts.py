"""Makes a run's name a host that `ssh`, `scp`, `rsync` and editors know."""

import os
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.cli.output import say
from moorage.errors import NotFound
from moorage.home import home, write_private
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.sdk.profile import PROFILE_FILE, Profile

# The gateway has checked both ends, so there is no host key to learn.
_HOST = """\
Host {names}
    ProxyCommand {command}
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
"""


def remember(client: Client, run: Run, *, quietly: bool = False) -> None:
    _forget_ended(client)
    folder = _folder() / run.name
    _save_profile(client.profile, folder)
    write_private(folder / "run", f"{client.project} {run.id}")
    tunnel = [sys.executable, "-P", "-m", "moorage", "tunnel", "--project", client.project, str(folder), run.id]
    entries = (
        _HOST.format(
            names=job.name if job.job_num else f"{run.name} {job.name}",
            command=shlex.join([*tunnel, "--job", str(job.job_num)]).replace("%", "%%"),
        )
        for job in run.jobs
    )
    write_private(folder / "config", "".join(entries))
    _include()
    others = f", and `ssh {run.jobs[1].name}` its next node" if len(run.jobs) > 1 else ""
    if not quietly:
        say(f"`ssh {run.name}` reaches it{others}.")


def forget(run: Run) -> None:
    """Or its name would hide a real host's."""
    folder = _folder() / run.name
    with suppress(OSError):
        if run.status in FINAL_STATUSES and (folder / "run").read_text().endswith(run.id):
            _remove(folder)


def is_remembered(name: str) -> bool:
    return (_folder() / name / "run").exists()


def _save_profile(profile: Profile, folder: Path) -> None:
    """The embedded server's is linked, since its port and token may change."""
    profile.save(folder)
    with suppress(OSError, ValueError, TypeError):
        if replace(Profile.read(home()), project=profile.project, name=profile.name) == profile:
            (folder / PROFILE_FILE).unlink()
            (folder / PROFILE_FILE).symlink_to(home() / PROFILE_FILE)


def _forget_ended(client: Client) -> None:
    for note in _folder().glob("*/run"):
        with suppress(OSError, ValueError):
            project, run_id = note.read_text().split()
            if (Profile.read(note.parent).server, project) == (client.profile.server, client.project):
                try:
                    forget(client.get(run_id))
                except NotFound:
                    _remove(note.parent)


def _remove(folder: Path) -> None:
    for file in folder.iterdir():
        file.unlink()
    folder.rmdir()


def _include() -> None:
    """The line must come first: after a `Host` line it would hold for that host alone."""
    config, line = Path.home() / ".ssh" / "config", f'Include "{_folder()}/*/config"'
    try:
        config.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(config, os.O_RDONLY | os.O_CREAT, 0o600), "rb") as file:
            content = file.read()
        if os.fsencode(line) not in content:
            write_private(config.resolve(), os.fsencode(f"{line}\n") + content)
            say(f"Added a line to {config}.")
    except OSError as error:
        say(f"Cannot change {config}: {error.strerror}. Put this at its top: {line}", "yellow")


def _folder() -> Path:
    return home() / "ssh"
