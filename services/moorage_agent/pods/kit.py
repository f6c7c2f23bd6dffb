"""What is put into a pod before its gate opens: the job's files, and the scripts that start and stop it."""

from __future__ import annotations

import posixpath
import shlex
import tarfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from moorage.api.jobs.v1.agent_pb2 import Delivery, IfExists, Launch
from moorage.wire.job_paths import HOME, KIT, LENT, WORKFLOW, is_under, resolve, working_dir_of
from moorage.wire.pods import START, STOP
from moorage_agent.pods.transcript import OPENING
from moorage_agent.runtimes import archives, cluster, default_image
from moorage_agent.runtimes.container_files import add_file
from moorage_agent.runtimes.container_view import ROOT
from moorage_agent.runtimes.conventions import (
    argv_of,
    has_python,
    needs_a_place,
    starts_where_image_says,
)
from moorage_agent.runtimes.script import path_variables

SESSION = f"{KIT}/session"
"""The start script writes it. A shell that reads it is where the job is."""
INBOX = f"{KIT}/inbox"
CANNOT_START = "cannot start: "
"""Begins the container's last words if the start script gave up."""

# containerd 1.6.20 drops what is still in a container's pipe when that exits.
_DRAIN = f"{LENT}/sleep 0.5"
_WRITABLE = f"{INBOX} {default_image.VENV} {KIT}/home"
UNPACK = f"tar -xof - -C {KIT} && mkdir -p {_WRITABLE} && chmod 777 {_WRITABLE}"

# The job's own PATH is put back before its commands start.
_PROLOGUE = f"""\
exec 2>&1; printf %s {shlex.quote(OPENING.decode())}; own_path=$PATH; PATH={LENT}
[ "${{HOME:-/}}" != / ] || [ -w / ] || export HOME={KIT}/home
fail() {{ printf '{CANNOT_START}%s' "$1" >/dev/termination-log; exit 1; }}
try() {{ words=$1; shift; said=$("$@" 2>&1) || fail "$words: $said"; }}
has_files() {{ [ -f "$1" ] || [ -n "$(ls -A "$1" 2>/dev/null)" ]; }}
put_folder() {{ mkdir -p "$2" && tar -xof "$1" -C "$2" && rm "$1"; }}
put_file() {{ mkdir -p "$(dirname "$2")" && rm -f "$2" && tar -xOf "$1" >"$2" && chmod "$3" "$2" && rm "$1"; }}
"""
_EPILOGUE = f"""\
export -p | grep -E '^export (HOME|(DSTACK|MOORAGE)_(WORKING|REPO|VENV)_DIR)=' >{SESSION}
echo 'cd "$DSTACK_WORKING_DIR"' >>{SESSION}; pwd >{KIT}/folder
PATH=$own_path
"""


def variables_of(launch: Launch) -> dict[str, str]:
    variables = {"PYTHONUNBUFFERED": "1", **cluster.hostfile_variables(KIT), **launch.spec.env}
    if launch.spec.HasField("service"):
        variables.setdefault("PORT", str(launch.spec.service.port))
    variables.pop("NVIDIA_VISIBLE_DEVICES", None)  # the device plugin sets it, and CUDA's images default to all
    return variables if launch.placement.gpu_ids else variables | {"NVIDIA_VISIBLE_DEVICES": "void"}


def pack(launch: Launch, uploads: Mapping[str, Path], file: IO[bytes]) -> None:
    """As a tar to unpack in `KIT`. Each upload is a tar in it, so that the job's own user comes to own its files."""
    spec, steps = launch.spec, []
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as bundle:
        for number, delivery in enumerate(launch.deliveries):
            with TemporaryFile() as inner:
                mode = _repack(uploads[delivery.upload], delivery.path, inner)
                entry = tarfile.TarInfo(f"inbox/{number}")
                entry.size = inner.tell()
                inner.seek(0)
                bundle.addfile(entry, inner)
            steps.append(_delivery(f"{INBOX}/{number}", delivery, mode))
        files = {
            START: "\n".join(_start(launch, steps)),
            STOP: f"kill -{spec.stop_signal.removeprefix('SIG')} -1; exec {LENT}/sleep {spec.stop_grace.seconds + 1}",
            f"{KIT}/{cluster.HOSTFILE}": cluster.hostfile(launch),
            **(default_image.shims(spec.python) if has_python(spec) else {}),
        }
        for path, text in files.items():
            add_file(bundle, posixpath.relpath(path, KIT), text, ROOT)


def _start(launch: Launch, deliveries: list[str]) -> Iterator[str]:
    spec = launch.spec
    yield _PROLOGUE
    if not starts_where_image_says(spec):
        folder = _word(working_dir_of(spec))
        yield f'try "Cannot make its working directory" mkdir -p {folder}'
        yield f'try "Cannot enter its working directory" cd {folder}; cd {folder}'
    elif needs_a_place(launch):
        yield f'[ "$(pwd)" != / ] || cd {WORKFLOW}'
    yield from deliveries
    repo = f'"$(realpath {_word(spec.repos[0].path)})"' if spec.repos else WORKFLOW
    for name, word in path_variables('"$(pwd)"', repo, default_image.VENV * has_python(spec)).items():
        if name not in spec.env:
            yield f"export {name}={word}"
    yield _EPILOGUE
    if has_python(spec):
        yield f"echo {shlex.quote(default_image.ACTIVATE)} >>{SESSION}"
    yield f"exec {shlex.join(argv_of(spec, _DRAIN))}\n"


def _delivery(source: str, delivery: Delivery, file_mode: int | None) -> str:
    place, shown = _word(delivery.path), delivery.path or "."
    put = f"put_folder {source} {place}" if file_mode is None else f"put_file {source} {place} {file_mode:o}"
    step = f"try {shlex.quote(f'Cannot unpack its files to `{shown}`')} {put}"
    if delivery.if_exists == IfExists.IF_EXISTS_FAIL:
        return f"has_files {place} && fail {shlex.quote(archives.files_in_the_way(shown))}; {step}"
    return f"has_files {place} || {step}" if delivery.if_exists == IfExists.IF_EXISTS_SKIP else step


def _repack(upload: Path, destination: str, file: IO[bytes]) -> int | None:
    """Returns its mode if it is a single file. A folder's own entry is left out, or /tmp could get another mode."""
    mode = None
    with ExitStack() as stack:
        archive = stack.enter_context(archives.opened(upload, destination))
        bundle = stack.enter_context(tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT))
        for path, member in archives.members(archive):
            entry = tarfile.TarInfo(str(path) if path.parts else "file")
            entry.type, entry.size, entry.linkname = member.type, member.size * member.isreg(), member.linkname
            entry.mode, entry.mtime = member.mode & archives.PERMISSION_BITS, int(time.time())
            if path.parts or member.isreg():
                bundle.addfile(entry, archive.extractfile(member) if member.isreg() else None)
                mode = mode if path.parts else entry.mode
    return mode


def _word(path: str) -> str:
    """For the shell, which alone knows the job's home and its working directory."""
    if is_under(path, HOME):
        return '"$HOME"' + shlex.quote(resolve("/", path).removeprefix(HOME) or "/")
    return shlex.quote(posixpath.normpath(path) if path.startswith("/") else f"./{posixpath.normpath(path or '.')}")
