"""A backup's file: a gzipped tar that is written and read as a stream, and is never unpacked by its names.

manifest.json comes first. Then follow keys/NAME, config.yml, db/SERVICE/TABLE/N.jsonl, blobs/KEY, and last a checksum.
"""

import gzip
import hashlib
import io
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from pydantic import AwareDatetime, BaseModel

from moorage.errors import FailedPrecondition, InvalidArgument
from moorage_chassis.blobs.shelf import PIECE_SIZE, Readable, is_key

FORMAT, VERSION = "moorage-backup", 1
MANIFEST, CONFIG, CHECKSUM = "manifest.json", "config.yml", "sha256"
KEYS, ROWS, BLOBS = "keys", "db", "blobs"
KEY_NAME = re.compile(r"[a-z][a-z0-9-]{0,60}\.(key|crt)")
# Of anything but a blob, which is never held in memory.
MAX_SIZE = 256 << 20

_ROWS_PATH = re.compile(r"[a-z]+/[a-z0-9_]+/[0-9]+\.jsonl")
_UNREADABLE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


class Manifest(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    release: str
    time: AwareDatetime
    revisions: dict[str, dict[str, str]]
    """By service and version table."""


class Damaged(InvalidArgument):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The backup is damaged or cut short: {cause}.")


class Newer(FailedPrecondition):
    def __init__(self, release: object) -> None:
        super().__init__(f"A newer version of Moorage, {release}, has made this backup. Upgrade Moorage to restore it.")


class Content:
    """An entry's bytes, which count towards the checksum as they pass."""

    def __init__(self, name: str, size: int, file: Readable, digest: Any) -> None:
        digest.update(json.dumps([name, size]).encode())
        self._file = file
        self._digest = digest

    def read(self, size: int = -1, /) -> bytes:
        with _as_damage():
            self._digest.update(data := self._file.read(size))
        return data


class Entry(NamedTuple):
    kind: str
    path: str
    content: Content


class Writer:
    def __init__(self, file: IO[bytes], manifest: Manifest) -> None:
        self._zip = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file)
        self._tar: Any = tarfile.open(fileobj=self._zip, mode="w|")  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._time = int(manifest.time.timestamp())
        self.add(MANIFEST, manifest.model_dump_json(indent=2).encode())

    def add(self, name: str, data: bytes) -> None:
        self.copy(name, len(data), io.BytesIO(data))

    def copy(self, name: str, size: int, file: Readable) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, self._time
        self._tar.addfile(member, Content(name, size, file, self._digest))
        self._tar.members.clear()  # or it would remember every entry

    def finish(self) -> None:
        self.add(CHECKSUM, self._digest.hexdigest().encode())
        self._tar.close()
        self._zip.close()

    def close(self) -> None:
        """Without `finish` the file has no checksum, and so cannot be taken for whole."""
        for layer in (self._tar, self._zip):
            with suppress(OSError):
                layer.close()


class Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self._zip = gzip.GzipFile(fileobj=file, mode="rb")
        self._digest = hashlib.sha256()
        try:
            self._tar: Any = tarfile.open(fileobj=self._zip, mode="r|")  # noqa: SIM115
            first = self._tar.next()
        except _UNREADABLE:
            first = None
        if not (first and first.name == MANIFEST):
            raise InvalidArgument("That is not a backup of Moorage, or its start is damaged.")
        self.manifest = _manifest_in(self._open(first).read())

    def __iter__(self) -> Iterator[Entry]:
        """The file is known to be whole only once this has ended."""
        while (member := self._next()).name != CHECKSUM:
            kind, _, path = member.name.partition("/")
            if not self._is_expected(kind, path):
                raise Damaged(f"it has the entry {member.name[:200]!r}, which no backup has")
            yield Entry(kind, path, content := self._open(member))
            while content.read(PIECE_SIZE):
                pass
        if self._digest.hexdigest().encode() != self._open(member).read():
            raise Damaged("its checksum is wrong")
        with _as_damage():
            while self._zip.read(PIECE_SIZE):  # gzip checks itself at its end
                pass

    def _is_expected(self, kind: str, path: str) -> bool:
        of_service = "/" in path and path.partition("/")[0] in self.manifest.revisions
        checks = {
            CONFIG: not path,
            KEYS: KEY_NAME.fullmatch(path),
            ROWS: of_service and _ROWS_PATH.fullmatch(path),
            BLOBS: of_service and is_key(path),
        }
        return bool(checks.get(kind))

    def _next(self) -> tarfile.TarInfo:
        with _as_damage():
            self._tar.members.clear()
            member: tarfile.TarInfo | None = self._tar.next()
        if member is None:
            raise Damaged("it ends before its checksum")
        return member

    def _open(self, member: tarfile.TarInfo) -> Content:
        if member.type != tarfile.REGTYPE or (member.size > MAX_SIZE and not member.name.startswith(f"{BLOBS}/")):
            raise Damaged(f"{member.name[:200]!r} is too large, or is no plain file")
        return Content(member.name, member.size, self._tar.extractfile(member), self._digest)


def _manifest_in(text: bytes) -> Manifest:
    """`format`, `version` and `release` keep their meaning in every version."""
    try:
        keys = json.loads(text)
        if keys["format"] == FORMAT:
            if keys["version"] > VERSION:
                raise Newer(keys["release"])
            return Manifest.model_validate(keys)
    except (ValueError, TypeError, LookupError):
        pass
    raise InvalidArgument("That is not a backup of Moorage.")


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise Damaged(str(error).lower()) from None
