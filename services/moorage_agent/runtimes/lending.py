"""Lends the host's ssh, sftp-server and rsync to a container, whose image may have none of them."""

from __future__ import annotations

import os
import posixpath
import re
import subprocess
import tarfile

from moorage.wire.job_paths import LENT
from moorage_agent.programs import find_program
from moorage_agent.runtimes.container_files import add_file
from moorage_agent.runtimes.container_view import ROOT

PROGRAMS = ("ssh", "sftp-server", "rsync")
LIBRARIES = posixpath.join(posixpath.dirname(LENT), "lib")


def lend_programs(bundle: tarfile.TarFile) -> None:
    """Each comes with the host's loader and libraries, so the image's own do not matter."""
    files: dict[str, str] = {}
    for name in PROGRAMS:
        if program := find_program(name):
            files |= (needed := {os.path.basename(path): path for path in (*_libraries_of(program), program)})
            loader = next(
                (f"{LIBRARIES}/{each} --library-path {LIBRARIES}" for each in needed if each[:3] == "ld-"), ""
            )
            add_file(bundle, f"{LENT}/{name}", f'#!/bin/sh\nexec {loader} {LIBRARIES}/{name} "$@"\n', ROOT)
    for name, path in files.items():
        entry = tarfile.TarInfo(f"{LIBRARIES}/{name}".lstrip("/"))
        entry.size, entry.mode = os.path.getsize(path), 0o755
        with open(path, "rb") as content:
            bundle.addfile(entry, content)


def _libraries_of(program: str) -> list[str]:
    listing = subprocess.run([find_program("ldd") or "ldd", program], capture_output=True, text=True, check=False)
    paths = re.findall(r"(/\S+) \(0x", listing.stdout)
    # Before version 2.34, the C library loads this one in order to read /etc/passwd.
    accounts = (path.replace("libc.so.6", "libnss_files.so.2") for path in paths if path.endswith("/libc.so.6"))
    return [*paths, *filter(os.path.exists, accounts)]
