"""One service's part of a shelf, for its event loop."""

import io
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from moorage_chassis.blobs.shelf import PIECE_SIZE, BlobMissing, Shelf
from moorage_chassis.world import World, run_in

T = TypeVar("T")

THREADS = 16
READ_AHEAD = 4 * PIECE_SIZE
DRAFT_LIFE = timedelta(days=1)


class BlobStore:
    """Keys are paths that services make from ids and digests, never from a user's text."""

    def __init__(self, shelf: Shelf, service: str, world: World) -> None:
        self._shelf = shelf
        self._service = service
        self._world = world
        self._executor = world.executor(THREADS, "blobs")

    async def put(self, key: str, data: bytes) -> None:
        """Returns once the blob is durable. It appears whole or not at all."""
        await self._run(partial(self._shelf.write, self._own(key), io.BytesIO(data)))

    async def put_stream(self, key: str, pieces: AsyncIterable[bytes]) -> None:
        """Like `put`. If `pieces` raises, nothing is stored."""
        draft = await self._run(partial(self._shelf.draft, self._own(key)))
        try:
            async for piece in pieces:
                await self._run(partial(draft.add, piece))
            await self._run(draft.publish)
        finally:
            await self._run(draft.close)

    async def get(self, key: str, offset: int = 0, size: int = -1) -> bytes:
        try:
            return await self._run(partial(self._shelf.read, self._own(key), offset, size))
        except BlobMissing:
            raise BlobMissing(key) from None

    async def stream(self, key: str, offset: int = 0) -> AsyncIterator[bytes]:
        """Holds neither a thread nor a connection while its reader is slow."""
        while True:
            data = await self.get(key, offset, READ_AHEAD)
            for start in range(0, len(data), PIECE_SIZE):
                yield data[start : start + PIECE_SIZE]
            if len(data) < READ_AHEAD:
                return
            offset += len(data)

    async def delete(self, keys: Iterable[str]) -> None:
        await self._run(partial(self._shelf.delete, [self._own(key) for key in keys]))

    async def delete_under(self, folder: str) -> None:
        await self._run(partial(self._shelf.delete_under, self._own(folder)))

    async def drop_abandoned_drafts(self) -> None:
        await self._run(partial(self._shelf.drop_drafts, self._service, self._world.now() - DRAFT_LIFE))

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _own(self, key: str) -> str:
        return f"{self._service}/{key}"

    async def _run(self, work: Callable[[], T]) -> T:
        return await run_in(self._executor, work)
