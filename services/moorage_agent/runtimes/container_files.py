"""Writing into a container."""

from __future__ import annotations

import io
import posixpath
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO

import docker

from moorage.api.jobs.v1.agent_pb2 import IfExists
from moorage.wire.job_paths import is_under
from moorage_agent.runtimes import archives
from moorage_agent.runtimes.container_view import ROOT, Account, ContainerView, Found
from moorage_agent.supervision.job import StartFailure


@contextmanager
def writing(client: docker.APIClient, container: str) -> Iterator[ContainerFiles]:
    """Docker 20 starts a program for a copy of any size, so what is added waits for the block's end if it can."""
    with tempfile.TemporaryFile() as file:
        yield (files := ContainerFiles(client, container, file))
        files.copy_in()


class ContainerFiles:
    def __init__(self, client: docker.APIClient, container: str, file: IO[bytes]) -> None:
        self._client = client
        self._container = container
        self._view = ContainerView(client, container)
        self._file = file
        self._destinations: list[str] = []
        self.bundle = tarfile.TarFile(fileobj=file, mode="w")
        """What waits. Docker unpacks it inside the container's root."""

    def add_account(self, name: str, owner: Account) -> None:
        """In place of any of the image's with that name or uid."""
        others = (row for row in self._view.table("/etc/passwd", 7) if row[0] != name and row[2] != str(owner.uid))
        rows = (*others, (name, "x", str(owner.uid), str(owner.gid), "", owner.home, "/bin/sh"))
        add_file(self.bundle, "/etc/passwd", "".join(":".join(row) + "\n" for row in rows), ROOT, 0o644)
        if self._is_missing(owner.home):
            add_folder(self.bundle, owner.home, owner)

    def deliver(self, upload: Path, destination: str, if_exists: IfExists.ValueType, owner: Account) -> None:
        found = self._find(destination)
        # Through a link it may land on any other path.
        self._destinations.append("/" if self._view.has_link_on_way(destination) else destination)
        minds_files = if_exists in (IfExists.IF_EXISTS_SKIP, IfExists.IF_EXISTS_FAIL)
        if found and minds_files and not self._view.is_empty_folder(found):
            if if_exists == IfExists.IF_EXISTS_FAIL:
                raise StartFailure(archives.files_in_the_way(destination))
            return
        missing = list(takewhile(self._is_missing, map(str, PurePosixPath(destination).parents)))
        bundle = self.bundle
        with archives.opened(upload, destination) as archive:
            for absent in reversed(missing):  # Docker would make them, but for root
                add_folder(bundle, absent, owner)
            made = {PurePosixPath()} if found and found.is_folder else set()
            for path, member in archives.members(archive):
                if path in made and not member.isdir():
                    raise tarfile.TarError("it is a folder in the image")
                for folder in (folder for folder in reversed(path.parents) if folder not in made):
                    add_folder(bundle, posixpath.join(destination, *folder.parts), owner)
                if path not in made:  # or a folder such as /tmp would get another owner and mode
                    entry = _entry(posixpath.join(destination, *path.parts), member.mode, owner)
                    entry.type, entry.size, entry.linkname = member.type, member.size * member.isreg(), member.linkname
                    bundle.addfile(entry, archive.extractfile(member) if member.isreg() else None)
                made.update(path.parents, [path] * member.isdir())

    def hand_over_if_empty(self, folder: str, owner: Account) -> None:
        """Docker makes a missing working directory, but for root."""
        found = self._find(folder)
        if found and found.path == folder and not found.mode & stat.S_IWOTH and self._view.is_empty_folder(found):
            add_folder(self.bundle, folder, owner)

    def copy_in(self) -> None:
        self._destinations.clear()
        if not self.bundle.getmembers():
            return
        self.bundle.close()
        self._file.seek(0)
        self._client.put_archive(self._container, "/", self._file)
        self._file.seek(0)
        self._file.truncate()
        self.bundle = tarfile.TarFile(fileobj=self._file, mode="w")
        self._view = ContainerView(self._client, self._container)

    def _find(self, path: str) -> Found | None:
        """What waits goes in first if it could change the answer."""
        is_in_delivery = any(is_under(path, each.rstrip("/")) for each in self._destinations)
        if is_in_delivery or self._waits_under(path) or self._view.has_link_on_way(path):
            self.copy_in()
        return self._view.find(path)

    def _is_missing(self, path: str) -> bool:
        return not (self._waits_under(path) or self._view.find(path))

    def _waits_under(self, path: str) -> bool:
        return any(is_under(f"/{name}", path.rstrip("/")) for name in self.bundle.getnames())


def add_folder(bundle: tarfile.TarFile, path: str, owner: Account) -> None:
    entry = _entry(path, 0o755, owner)
    entry.type = tarfile.DIRTYPE
    bundle.addfile(entry)


def add_file(bundle: tarfile.TarFile, path: str, text: str, owner: Account, mode: int = 0o755) -> None:
    entry = _entry(path, mode, owner)
    entry.size = len(text.encode())
    bundle.addfile(entry, io.BytesIO(text.encode()))


def _entry(path: str, mode: int, owner: Account) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.mode, entry.uid, entry.gid, entry.mtime = mode & archives.PERMISSION_BITS, owner.uid, owner.gid, time.time()
    return entry
