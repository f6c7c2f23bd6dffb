"""The Python environment of a job in the default image. The image's uv makes it when a command first needs it."""

from __future__ import annotations

import tarfile

from moorage.wire.job_paths import KIT
from moorage_agent.runtimes.container_files import add_file, add_folder
from moorage_agent.runtimes.container_view import Account
from moorage_agent.runtimes.pythons import OWN_VERSION

VENV = f"{KIT}/venv"
SHIMS = f"{KIT}/shims"
ACTIVATE = f'export VIRTUAL_ENV={VENV} PATH="{VENV}/bin:{SHIMS}:$PATH"'

# uv must not see the shims, since it tries every `python` on the path.
_SHIM = """#!/bin/sh
own=${{PATH#*{shims}:}}
uv=$(PATH=$own; command -v uv) || {{ echo "The server's default_image has no uv." >&2; exit 127; }}
[ -x {venv}/bin/python ] || PATH=$own "$uv" venv -q --no-project --allow-existing -p {version} {venv} || exit
case ${{0##*/}} in
  uv) exec "$uv" "$@" ;;
  pip*) [ -x {venv}/bin/pip ] || PATH=$own "$uv" pip install -q -p {venv} pip || exit ;;
esac
exec "{venv}/bin/${{0##*/}}" "$@"
"""


def shims(python: str) -> dict[str, str]:
    """By their paths."""
    version = python or OWN_VERSION
    names = ("python", "python3", f"python{version}", "pip", "pip3", "uv")
    return {f"{SHIMS}/{name}": _SHIM.format(shims=SHIMS, venv=VENV, version=version) for name in names}


def add_shims(bundle: tarfile.TarFile, python: str, owner: Account) -> None:
    add_folder(bundle, VENV, owner)
    for path, text in shims(python).items():
        add_file(bundle, path, text, owner)
