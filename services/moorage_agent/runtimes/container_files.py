"""Reading from and writing into a container that has not started."""

from __future__ import annotations

import enum
import io
import posixpath
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast

import docker

from moorage.api.jobs.v1.agent_pb2 import IfExists
from moorage_agent.runtimes import archives
from moorage_agent.supervision.job import StartFailure

# Enough for /etc/passwd, and for the first two members of any folder.
PEEK_SIZE = 1 << 20
GO_FOLDER_MODE = 1 << 31


class Account(NamedTuple):
    uid: int
    gid: int
    home: str


ROOT = Account(0, 0, "/root")


class Found(enum.Enum):
    NOTHING = enum.auto()
    EMPTY_FOLDER = enum.auto()
    FOLDER = enum.auto()
    FILE = enum.auto()


class ContainerFiles:
    def __init__(self, client: docker.APIClient, container: str) -> None:
        self._client = client
        self._container = container

    def account(self, user: str) -> Account:
        """Resolves `USER[:GROUP]` as Docker will."""
        name, _, group = user.partition(":")
        entry = next((row for row in self._table("/etc/passwd", 6) if name in (row[0], row[2])), None)
        group_entry = next((row for row in self._table("/etc/group", 3) if group == row[0]), None) if group else None
        if not (entry or name.isdecimal()) or not (group_entry or group.isdecimal() or not group):
            raise StartFailure(f"The image has no user `{user}`", "creating_container_error")
        uid, gid, home = (entry[2], entry[3], entry[5]) if entry else (name, "0", "/")
        return Account(int(uid), int(group_entry[2] if group_entry else group or gid), home)

    def add_account(self, name: str, owner: Account) -> None:
        """In place of any of the image's with that name or uid."""
        others = (row for row in self._table("/etc/passwd", 7) if row[0] != name and row[2] != str(owner.uid))
        rows = (*others, (name, "x", str(owner.uid), str(owner.gid), "", owner.home, "/bin/sh"))
        is_new = self._look_at(owner.home) == Found.NOTHING
        with self.writing() as bundle:
            add_file(bundle, "/etc/passwd", "".join(":".join(row) + "\n" for row in rows), ROOT, 0o644)
            if is_new:
                add_folder(bundle, owner.home, owner)

    def deliver(self, upload: Path, destination: str, if_exists: IfExists.ValueType, owner: Account) -> None:
        found = self._look_at(destination)
        if found in (Found.FOLDER, Found.FILE) and if_exists == IfExists.IF_EXISTS_SKIP:
            return
        if found in (Found.FOLDER, Found.FILE) and if_exists == IfExists.IF_EXISTS_FAIL:
            raise StartFailure(archives.files_in_the_way(destination))
        missing = list(
            takewhile(lambda folder: self._look_at(str(folder)) == Found.NOTHING, PurePosixPath(destination).parents)
        )
        with self.writing() as bundle, archives.opened(upload, destination) as archive:
            for folder in reversed(missing):  # Docker would make them, but for root
                add_folder(bundle, str(folder), owner)
            made = {PurePosixPath()} if found in (Found.FOLDER, Found.EMPTY_FOLDER) else set()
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
        peek = self._peek(folder)
        if (
            peek
            and not peek[1]["mode"] & stat.S_IWOTH
            and not peek[1]["linkTarget"]
            and self._look_at(folder) == Found.EMPTY_FOLDER
        ):
            with self.writing() as bundle:
                add_folder(bundle, folder, owner)

    @contextmanager
    def writing(self) -> Iterator[tarfile.TarFile]:
        """What is added appears in the container. Docker unpacks it inside the container's root."""
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as bundle:
                yield bundle
            file.seek(0)
            self._client.put_archive(self._container, "/", file)

    def _look_at(self, path: str) -> Found:
        if (peek := self._peek(path)) is None:
            return Found.NOTHING
        archive, facts = peek
        if facts["linkTarget"] not in ("", path):
            return self._look_at(facts["linkTarget"])
        if not facts["mode"] & GO_FOLDER_MODE:
            return Found.FILE
        return Found.FOLDER if len(list(islice(archive, 2))) > 1 else Found.EMPTY_FOLDER

    def _table(self, path: str, columns: int) -> list[list[str]]:
        peek = self._peek(path)
        member = peek[0].next() if peek else None
        content = peek[0].extractfile(member) if peek and member and member.isreg() else None
        rows = (line.split(":") for line in content.read().decode(errors="replace").splitlines()) if content else ()
        return [row for row in rows if len(row) >= columns]

    def _peek(self, path: str) -> tuple[tarfile.TarFile, dict[str, Any]] | None:
        try:
            pieces, facts = self._client.get_archive(self._container, path, PEEK_SIZE)
        except docker.errors.NotFound:
            return None
        start = b""
        with closing(cast("Any", pieces)):
            while len(start) < PEEK_SIZE and (piece := next(pieces, b"")):
                start += piece
        return tarfile.open(fileobj=io.BytesIO(start), mode="r:"), facts or {}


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
