"""Blobs as files. Replicas may share the folder: it needs an atomic rename, and neither locks nor links."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from moorage.errors import Unavailable
from moorage_chassis.blobs.shelf import DRAFTS, OUTAGE, BlobMissing, Draft, Entry, Shelf, checked, is_key


class FolderShelf(Shelf):
    def __init__(self, root: Path) -> None:
        self._root = root

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        folder, slash, _ = prefix.rpartition("/")
        if not slash or is_key(folder):
            with _translated():
                yield from self._walk(folder + slash, prefix)

    def open(self, key: str) -> IO[bytes]:
        with _translated():
            try:
                return self._path(key).open("rb")
            except FileNotFoundError:
                raise BlobMissing(key) from None

    def read(self, key: str, offset: int = 0, size: int = -1) -> bytes:
        with _translated(), self.open(key) as file:
            if offset >= os.fstat(file.fileno()).st_size:  # a file system refuses to seek very far
                return b""
            file.seek(offset)
            return file.read(size)

    def draft(self, key: str) -> Draft:
        return _FileDraft(self._path(key), self._root / key.partition("/")[0] / DRAFTS)

    def delete(self, keys: Iterable[str]) -> None:
        with _translated():
            for key in keys:
                self._path(key).unlink(missing_ok=True)

    def delete_under(self, folder: str) -> None:
        with _translated():
            shutil.rmtree(self._path(folder), onerror=_unless_gone)

    def drop_drafts(self, service: str, before: datetime) -> None:
        with _translated():
            for item in _listing(self._path(service) / DRAFTS):
                with suppress(FileNotFoundError):
                    if item.stat().st_mtime < before.timestamp():
                        os.unlink(item)

    def _path(self, key: str) -> Path:
        return self._root / checked(key)

    def _walk(self, folder: str, prefix: str) -> Iterator[Entry]:
        for item in _listing(self._root / folder):
            key = folder + item.name
            if not (key.startswith(prefix) and is_key(key)) or key == "lost+found":  # which only root may read
                continue
            if item.is_dir():
                yield from self._walk(f"{key}/", prefix)
                continue
            with suppress(FileNotFoundError):
                yield Entry(key, item.stat().st_size)


class _FileDraft:
    def __init__(self, path: Path, drafts: Path) -> None:
        self._path = path
        with _translated():
            _make_folder(drafts)
            descriptor, self._name = tempfile.mkstemp(dir=drafts)
        self._file = os.fdopen(descriptor, "wb")

    def add(self, piece: bytes) -> None:
        with _translated():
            self._file.write(piece)

    def publish(self) -> None:
        with _translated():
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            _make_folder(self._path.parent)
            os.replace(self._name, self._path)
            self._name = ""
            sync_folder(self._path.parent)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk it fails to flush
            self._file.close()
        if self._name:
            with suppress(OSError):
                os.unlink(self._name)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"The server cannot use its blob store: {error.strerror or error}.", reason=OUTAGE) from error


def _unless_gone(_function: object, _path: str, raised: tuple[Any, BaseException, Any]) -> None:
    if not isinstance(raised[1], FileNotFoundError):  # another replica may be removing the same files
        raise raised[1]


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except FileNotFoundError:
        return []


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
