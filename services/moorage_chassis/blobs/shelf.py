"""What a place for blobs must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from typing import IO, NamedTuple, Protocol

from moorage.errors import InvalidArgument

PIECE_SIZE = 1 << 20
DRAFTS = "drafts"
OUTAGE = "BLOBS_UNAVAILABLE"


class BlobMissing(Exception):
    pass


class Entry(NamedTuple):
    key: str
    size: int


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Draft(Protocol):
    """A blob that is being written, and that nobody sees yet."""

    def add(self, piece: bytes) -> None: ...

    def publish(self) -> None:
        """Returns once the blob is durable. It appears whole or not at all."""

    def close(self) -> None:
        """Drops what was not published. It never fails: `drop_drafts` finds what is left."""


class Shelf(ABC):
    """One installation's blobs, for any number of threads and replicas.

    A key is a path that starts with its service's name. Every method blocks, and raises Unavailable if the place cannot
    be used.
    """

    def keys(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """Those that start with the prefix, each with its blob's size, in no particular order."""
        return ((entry.key, entry.size) for entry in self.entries(prefix))

    def write(self, key: str, file: Readable) -> None:
        with closing(self.draft(key)) as draft:
            while piece := file.read(PIECE_SIZE):
                draft.add(piece)
            draft.publish()

    @abstractmethod
    def entries(self, prefix: str = "") -> Iterator[Entry]: ...

    @abstractmethod
    def open(self, key: str) -> IO[bytes]:
        """To be read once from its start, and closed. Raises BlobMissing."""

    @abstractmethod
    def read(self, key: str, offset: int = 0, size: int = -1) -> bytes:
        """Returns fewer bytes only at the blob's end. Raises BlobMissing."""

    @abstractmethod
    def draft(self, key: str) -> Draft: ...

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Those that are missing are no error."""

    @abstractmethod
    def delete_under(self, folder: str) -> None: ...

    @abstractmethod
    def drop_drafts(self, service: str, before: datetime) -> None:
        """Removes the drafts of writers that died, if they are older than that."""


def is_key(text: str) -> bool:
    parts = text.split("/")
    is_plain = all(part and not part.startswith(".") and part.isprintable() for part in parts)
    return is_plain and parts[1:2] != [DRAFTS]


def checked(key: str) -> str:
    """Keys also come from backups, and none may lead off the shelf."""
    if not is_key(key):
        raise InvalidArgument(f"{key!r} cannot be the key of a blob.")
    return key
