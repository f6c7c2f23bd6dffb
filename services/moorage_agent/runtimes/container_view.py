"""Reading from a container that has not started."""

from __future__ import annotations

import io
import tarfile
from contextlib import closing
from http import HTTPStatus
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple, cast

import docker
from docker.utils import decode_json_header

from moorage_agent.supervision.job import StartFailure

# Enough for /etc/passwd, and for the first two members of any folder.
PEEK_SIZE = 1 << 20
GO_FOLDER_MODE = 1 << 31


class Account(NamedTuple):
    uid: int
    gid: int
    home: str


ROOT = Account(0, 0, "/root")


class Found(NamedTuple):
    path: str
    """Where its links lead."""
    mode: int

    @property
    def is_folder(self) -> bool:
        return bool(self.mode & GO_FOLDER_MODE)


class ContainerView:
    """Until the next copy into it. Docker 20 starts a program to read content, and none to say what is at a path."""

    def __init__(self, client: docker.APIClient, container: str) -> None:
        self._client = client
        self._container = container
        self._seen: dict[str, Found | None] = {}

    def account(self, user: str) -> Account:
        """Resolves `USER[:GROUP]` as Docker will."""
        name, _, group = user.partition(":")
        entry = next((row for row in self.table("/etc/passwd", 6) if name in (row[0], row[2])), None)
        group_entry = next((row for row in self.table("/etc/group", 3) if group == row[0]), None) if group else None
        if not (entry or name.isdecimal()) or not (group_entry or group.isdecimal() or not group):
            raise StartFailure(f"The image has no user `{user}`", "creating_container_error")
        uid, gid, home = (entry[2], entry[3], entry[5]) if entry else (name, "0", "/")
        return Account(int(uid), int(group_entry[2] if group_entry else group or gid), home)

    def find(self, path: str) -> Found | None:
        found = self._stat(path)
        return self.find(found.path) if found and found.path != path else found

    def has_link_on_way(self, path: str) -> bool:
        for step in map(str, reversed([PurePosixPath(path), *PurePosixPath(path).parents][:-1])):
            if not (found := self._stat(step)) or found.path != step or not found.is_folder:
                return bool(found and found.path != step)
        return False

    def is_empty_folder(self, found: Found) -> bool:
        return found.is_folder and len(list(islice(self._peek(found.path) or (), 2))) < 2

    def table(self, path: str, columns: int) -> list[list[str]]:
        archive = self._peek(path)
        member = archive.next() if archive else None
        content = archive.extractfile(member) if archive and member and member.isreg() else None
        rows = (line.split(":") for line in content.read().decode(errors="replace").splitlines()) if content else ()
        return [row for row in rows if len(row) >= columns]

    def _stat(self, path: str) -> Found | None:
        """A link has its own mode."""
        if path not in self._seen:
            client = self._client
            url = f"{client.base_url}/v{client.api_version}/containers/{self._container}/archive"
            reply = client.head(url, params={"path": path}, timeout=client.timeout)
            if not reply.ok and reply.status_code != HTTPStatus.NOT_FOUND:
                self._peek(path)  # raises the cause, for which this reply has no body
                reply.raise_for_status()
            facts = decode_json_header(reply.headers["X-Docker-Container-Path-Stat"]) if reply.ok else None
            self._seen[path] = Found(facts["linkTarget"] or path, facts["mode"]) if facts else None
        return self._seen[path]

    def _peek(self, path: str) -> tarfile.TarFile | None:
        try:
            pieces, _ = self._client.get_archive(self._container, path, PEEK_SIZE)
        except docker.errors.NotFound:
            return None
        start = b""
        with closing(cast("Any", pieces)):
            while len(start) < PEEK_SIZE and (piece := next(pieces, b"")):
                start += piece
        return tarfile.open(fileobj=io.BytesIO(start), mode="r:")
