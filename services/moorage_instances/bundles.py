"""The agent with its libraries, packed for a host's processor and Python."""

import asyncio
import hashlib
import io
import os
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import IO, NamedTuple

from packaging.requirements import Requirement
from uv import find_uv_bin

from moorage.errors import FailedPrecondition

LIBRARIES = (
    "async-timeout", "asyncssh", "cryptography", "docker", "googleapis-common-protos", "grpcio", "nvidia-ml-py",
    "pip", "prometheus-client", "protobuf", "psutil", "uv",
)  # fmt: skip
MACHINES = ("x86_64", "aarch64")
PIECE_SIZE = 1 << 20
FETCH_TIMEOUT = 900

_CODE = {"moorage_agent": ("**/*.py",), "moorage": ("*.py", "api/**/*.py", "wire/*.py")}


class Platform(NamedTuple):
    machine: str
    python: str
    glibc: str


class Bundle(NamedTuple):
    file: IO[bytes]
    size: int

    def pieces(self) -> Iterator[bytes]:
        for offset in range(0, self.size, PIECE_SIZE):
            yield os.pread(self.file.fileno(), PIECE_SIZE, offset)


class Bundles:
    """Each is built when a host first needs it, and kept in a folder until the next release.

    Two replicas' bundles may differ in their bytes, so a download that breaks must start again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._built: dict[tuple[str, str], Bundle] = {}
        self._turn = asyncio.Lock()

    async def for_host(self, host: Platform) -> Bundle:
        wanted = _wheels_for(host)
        async with self._turn:
            if wanted not in self._built:
                self._built[wanted] = await asyncio.to_thread(self._open, *wanted)
        return self._built[wanted]

    def _open(self, wheels: str, python: str) -> Bundle:
        own = f"{platform.machine()}-{platform.python_version()}"
        path = self._folder / f"{release()}_{f'{wheels}-{python}' if wheels else own}.tgz"
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            for outdated in (each for each in self._folder.iterdir() if not each.name.startswith(release())):
                outdated.unlink(missing_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=release()) as draft, suppress(FileExistsError):
                _build(draft.file, wheels, python)
                os.link(draft.name, path)  # unless another process was first
        return Bundle(path.open("rb"), path.stat().st_size)


@cache
def release() -> str:
    """Changes whenever the agent's code or one of its libraries does."""
    digest = hashlib.sha256(" ".join(_pins()).encode())
    for name, path in _code():
        digest.update(f"\0{name}\0".encode() + path.read_bytes())
    return f"{metadata.version('moorage')}+{digest.hexdigest()[:12]}"


def _wheels_for(host: Platform) -> tuple[str, str]:
    """uv's names of the platform and the Python. They are empty where the server's own libraries will do."""
    if host.machine not in MACHINES:
        raise FailedPrecondition(f"Its processor is {host.machine[:40]}. Moorage runs on x86-64 and 64-bit ARM")
    if not (re.fullmatch(r"3\.\d\d", host.python) and re.fullmatch(r"2\.\d\d", host.glibc)):
        raise FailedPrecondition("It needs Linux with the GNU C library, and Python 3.10 or newer")
    own = Platform(platform.machine(), ".".join(platform.python_version_tuple()[:2]), platform.libc_ver()[1])
    if own.glibc and host[:2] == own[:2] and host.glibc >= own.glibc:
        return "", ""
    return f"{host.machine}-manylinux_{'2_28' if host.glibc >= '2.28' else '2_17'}", host.python


def _build(file: IO[bytes], wheels: str, python: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as bundle:
        libraries = _fetch(Path(scratch), wheels, python) if wheels else _installed()
        files = [*libraries, *_code()]
        for name, path in (*files, *(() if wheels else _bytecode(files))):
            entry = tarfile.TarInfo(name)
            entry.mtime = int(path.stat().st_mtime)  # bytecode counts only while its source has the same time
            entry.size, entry.mode = path.stat().st_size, 0o755 if os.access(path, os.X_OK) else 0o644
            with path.open("rb") as content:
                bundle.addfile(entry, content)
        entry = tarfile.TarInfo("RELEASE")  # last, so that a host can tell a whole download by it
        entry.size = len(release())
        bundle.addfile(entry, io.BytesIO(release().encode()))
    file.flush()
    os.fsync(file)


def _code() -> Iterator[tuple[str, Path]]:
    for package, patterns in _CODE.items():
        folder = Path(str(resources.files(package)))
        for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
            yield f"{package}/{path.relative_to(folder)}", path


def _bytecode(files: list[tuple[str, Path]]) -> Iterator[tuple[str, Path]]:
    """What the server has compiled, which spares a host with the same Python most of its agent's first start."""
    for name, path in files:
        cached = f"__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
        if path.suffix == ".py" and not name.startswith("pip/") and (path.parent / cached).exists():
            yield str(Path(name).parent / cached), path.parent / cached


def _pins() -> list[str]:
    return [f"{name}=={metadata.version(name)}" for name in LIBRARIES]


def _installed() -> list[tuple[str, Path]]:
    files = {f"bin/{name}": Path(find_uv_bin()).with_name(name) for name in ("uv", "uvx")}
    names = list(LIBRARIES)
    for name in names:
        library = metadata.distribution(name)
        for needed in map(Requirement, library.requires or ()):
            if needed.name not in names and (needed.marker is None or needed.marker.evaluate({"extra": ""})):
                names.append(needed.name)
        own = (file for file in library.files or () if ".." not in file.parts and file.suffix != ".pyc")
        files.update((str(file), Path(file.locate())) for file in own)
    return list(files.items())


def _fetch(folder: Path, wheels: str, python: str) -> list[tuple[str, Path]]:
    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", str(folder)]
    command += ["--only-binary", ":all:", "--python-platform", wheels, "--python-version", python, *_pins()]
    try:
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=FETCH_TIMEOUT)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        cause = " ".join(str(error.stderr or "it timed out").split())[:400]
        raise FailedPrecondition(
            f"The server cannot fetch the agent's libraries for Python {python} on {wheels}: {cause}. "
            "Give it a package index, or a folder of wheels in UV_FIND_LINKS"
        ) from None
    return [(str(path.relative_to(folder)), path) for path in folder.rglob("*") if path.is_file()]
