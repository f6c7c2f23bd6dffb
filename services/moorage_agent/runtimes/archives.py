"""Reading uploads. Any API client can make one, so nothing in them is trusted."""

from __future__ import annotations

import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from moorage_agent.supervision.job import StartFailure

PERMISSION_BITS = 0o777


@contextmanager
def opened(upload: Path, destination: str) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(upload, "r:") as archive:
            yield archive
    except (tarfile.TarError, OSError, ValueError, OverflowError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise StartFailure(f"Cannot unpack its files to `{destination}`: {cause}") from None


def members(archive: tarfile.TarFile) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo]]:
    for member in archive:
        path = PurePosixPath(member.name)
        if path.is_absolute() or ".." in path.parts:
            raise tarfile.TarError(f"`{member.name}` leads out of the destination")
        if not (member.isreg() or member.isdir() or member.issym()) or member.issparse():
            raise tarfile.TarError(f"`{member.name}` is not a plain file, a folder or a symbolic link")
        yield path, member


def unpack(archive: tarfile.TarFile, destination: Path, boundary: Path) -> None:
    """Writes nothing outside `boundary`, since it follows no link, whichever archive has left it."""
    for path, member in members(archive):
        target, folder = destination / path, boundary
        for name in (target if member.isdir() else target.parent).relative_to(boundary).parts:
            if (folder := folder / name).is_symlink():
                raise tarfile.TarError(f"`{member.name}` would be written through the link `{name}`")
            folder.mkdir(exist_ok=True)
        if member.isdir():
            continue
        target.unlink(missing_ok=True)  # writing would follow a link
        if member.issym():
            target.symlink_to(member.linkname)
        elif content := archive.extractfile(member):
            with target.open("xb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(member.mode & PERMISSION_BITS)


def files_in_the_way(path: str) -> str:
    return f"The image already has files in `{path}`. Give the repository another `path`, or `if_exists: skip`"
