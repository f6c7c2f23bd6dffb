"""How a job starts in an image, under Docker and in a pod alike."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Sequence

from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.job_paths import HOME
from moorage_agent.runtimes import default_image
from moorage_agent.runtimes.script import container_argv, is_posix, shell_of

_START_DOCKER = """\
if command -v start-dockerd >/dev/null; then start-dockerd || exit; else
    dockerd >/tmp/dockerd.log 2>&1 &
    until docker version >/dev/null 2>&1; do
        kill -0 $! 2>/dev/null || { cat /tmp/dockerd.log; exit 1; }; sleep 0.2
    done
fi"""
# Images set up conda and the like there, behind a test for a prompt.
_READ_BASHRC = "if [ -f ~/.bashrc ]; then PS1='$ '; . ~/.bashrc; unset PS1; fi"


def has_python(spec: RunSpec) -> bool:
    return not (spec.image or spec.docker)


def has_prelude(spec: RunSpec) -> bool:
    """Whether a shell runs commands of ours before the job's own."""
    return bool(spec.commands) and not spec.entrypoint and is_posix(spec)


def argv_of(spec: RunSpec, last: str = ":", first: Sequence[str] = ()) -> list[str]:
    """Empty for the image's own entrypoint and command."""
    if spec.entrypoint or not spec.commands:
        return [*shlex.split(spec.entrypoint), *spec.commands]
    prelude = list(first)
    if posixpath.basename(shell_of(spec)) == "bash":
        prelude.append(_READ_BASHRC)
    if not spec.image:
        prelude.append(_START_DOCKER if spec.docker else default_image.ACTIVATE)
    return container_argv(spec, prelude, last)


def starts_where_image_says(spec: RunSpec) -> bool:
    return bool(spec.image) and not spec.working_dir


def needs_a_place(launch: Launch) -> bool:
    """Some of its files go to its working directory, which therefore must not be the root."""
    return any(not delivery.path.startswith(("/", HOME)) for delivery in launch.deliveries)
