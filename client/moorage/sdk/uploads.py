"""Sends a spec's `files` and `repos`, unless the server has them."""

import hashlib
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from moorage.api.jobs.v1.spec_pb2 import FileMapping, Repo, RunSpec
from moorage.api.jobs.v1.uploads_pb2 import CreateUploadRequest, GetUploadRequest, Upload
from moorage.api.jobs.v1.uploads_pb2_grpc import UploadServiceStub
from moorage.errors import InvalidArgument, NotFound
from moorage.home import home, write_private
from moorage.sdk import git, selection
from moorage.sdk.connection import Connection
from moorage.sdk.packing import pack
from moorage.units import format_bytes

PIECE_SIZE = 1 << 20


class Uploader:
    def __init__(self, connection: Connection, project: str, limit: int, progress: Callable[[str], None]) -> None:
        self._connection = connection
        self._uploads = UploadServiceStub(connection.channel)
        self._project = project
        self._limit = limit
        self._progress = progress

    def fill(self, spec: RunSpec) -> None:
        """Sets each `upload` that is empty."""
        try:
            for file in (file for file in spec.files if not file.upload):
                file.upload = self._send_file(file)
            for repo in (repo for repo in spec.repos if not repo.upload):
                repo.upload = self._send_clone(repo) if repo.url else self._send_folder(repo)
        except OSError as error:
            raise InvalidArgument(f"Cannot send {error.filename or 'a file'}: {error.strerror or error}.") from None

    def _send_file(self, file: FileMapping) -> str:
        root = _existing(file.local_path, "files")
        if root.is_dir():
            return self._send(root, selection.unignored_in(root), file.local_path)
        if not root.is_file():
            raise InvalidArgument(f"`files` names {file.local_path}, which is neither a file nor a folder.")
        if file.path == "~" or posixpath.basename(file.path) in ("", ".", ".."):  # a folder, as in `cp FILE .`
            file.path = posixpath.join(file.path, os.path.basename(file.local_path))
        return self._send(root, (), file.local_path)

    def _send_folder(self, repo: Repo) -> str:
        root = _existing(repo.local_path, "repos")
        if not root.is_dir():
            raise InvalidArgument(f"`repos` names {repo.local_path}, which is not a folder. Send a file with `files`.")
        return self._send(root, selection.repository_in(root), repo.local_path)

    def _send_clone(self, repo: Repo) -> str:
        """No two clones have the same bytes, so the digest is remembered for as long as the remote does not change."""
        label = git.without_credentials(repo.url)
        wanted = hashlib.sha256(
            repr((label, repo.branch, repo.hash, repo.HasField("single_branch"), repo.single_branch)).encode()
        )
        memo = home() / "clones" / wanted.hexdigest()
        state = hashlib.sha256(self._connection.apart(lambda: git.remote_state(repo))).hexdigest()
        known_state, _, digest = memo.read_text().partition(" ") if memo.exists() else ("", "", "")
        if known_state == state and self._is_stored(digest):
            return digest
        self._progress(f"Cloning {label}")
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "clone")
            self._connection.apart(lambda: git.clone(repo, root))
            digest = self._send(root, selection.everything_in(root), label)
        write_private(memo, f"{state} {digest}")
        return digest

    def _send(self, root: Path, paths: Iterable[Path], label: str) -> str:
        with tempfile.TemporaryFile() as archive:
            upload = self._connection.apart(lambda: pack(root, paths, self._limit, archive, label))
            if not self._is_stored(upload.digest):
                self._connection.call(lambda: self._uploads.CreateUpload(self._pieces(archive, upload, label)))
        return upload.digest

    def _pieces(self, archive: IO[bytes], upload: Upload, label: str) -> Iterator[CreateUploadRequest]:
        for offset in range(0, upload.size, PIECE_SIZE):
            done = f": {format_bytes(offset)} of {format_bytes(upload.size)}"
            self._progress(f"Uploading {label}{done if offset else ''}")
            data = os.pread(archive.fileno(), PIECE_SIZE, offset)  # a broken try may still be reading too
            yield CreateUploadRequest(project=self._project, upload=upload, data=data)

    def _is_stored(self, digest: str) -> bool:
        try:
            self._connection.call(
                lambda: self._uploads.GetUpload(GetUploadRequest(project=self._project, digest=digest))
            )
        except NotFound:
            return False
        return True


def check_sources(spec: RunSpec) -> None:
    """Refuses a path that does not exist, and reads nothing."""
    for file in spec.files:
        _existing(file.local_path, "files")
    for repo in (repo for repo in spec.repos if not repo.url):
        _existing(repo.local_path, "repos")


def _existing(local_path: str, key: str) -> Path:
    path = os.path.realpath(os.path.expanduser(local_path))
    if not (local_path and os.path.exists(path)):
        raise InvalidArgument(f"`{key}` names {local_path or 'no path'}, which does not exist.")
    return Path(path)
