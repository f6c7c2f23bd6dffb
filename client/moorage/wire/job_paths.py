"""Paths as a job sees them. They are absolute, or start with `~`."""

from __future__ import annotations

import posixpath

from moorage.api.jobs.v1.spec_pb2 import RunSpec

WORKFLOW = "/workflow"
HOME = "~"
# What Moorage puts into a container. A process job has the same in its folder.
KIT = "/dstack"
LENT = f"{KIT}/lent/bin"


def working_dir_of(spec: RunSpec) -> str:
    """Leaves out that an image may name a directory of its own."""
    return resolve(WORKFLOW, spec.working_dir)


def resolve(base: str, path: str) -> str:
    """Joins a path to the folder that it is relative to. `..` stops at `/` and at `~`."""
    joined = path if is_under(path, HOME) else posixpath.join(base, path)
    start, _, rest = joined.partition("/")
    return (start + posixpath.normpath("/" + rest.lstrip("/"))).rstrip("/") or "/"


def at_home(path: str, home: str) -> str:
    """With `home` in place of a leading `~`."""
    return posixpath.normpath(posixpath.join(home, path[2:])) if is_under(path, HOME) else path


def in_job_folder(path: str) -> bool:
    """Whether a plain process can be given the path without a container."""
    return is_under(path, WORKFLOW) or is_under(path, HOME)


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")
