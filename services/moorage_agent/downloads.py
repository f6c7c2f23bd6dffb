"""The host's copies of uploads, kept by digest."""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

import grpc

from moorage.api.jobs.v1.agent_pb2 import DownloadUploadRequest, Launch
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.errors import Unavailable
from moorage.wire.backoff import Backoff
from moorage.wire.status import from_rpc_error
from moorage_agent.supervision.job import StartFailure


class Downloads:
    def __init__(self, channel: grpc.aio.Channel, folder: Path) -> None:
        self._jobs = JobAgentServiceStub(channel)
        self._folder = folder
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def fetch_all(self, attempt_id: str, launch: Launch, say: Callable[[str], None]) -> dict[str, Path]:
        """By digest."""
        if launch.deliveries:
            say("Fetching its files")
        digests = {delivery.upload for delivery in launch.deliveries}
        return {digest: await self.fetch(attempt_id, digest) for digest in digests}

    async def fetch(self, attempt_id: str, digest: str) -> Path:
        path = self._folder / digest
        async with self._locks.setdefault(digest, asyncio.Lock()):
            if path.exists():
                path.touch()  # keeps it from being pruned
                return path
            draft = path.with_suffix(".part")
            try:
                await self._download(DownloadUploadRequest(attempt_id=attempt_id, digest=digest), draft)
                return draft.rename(path)
            finally:
                draft.unlink(missing_ok=True)

    async def _download(self, request: DownloadUploadRequest, draft: Path) -> None:
        digest, backoff = hashlib.sha256(), Backoff()
        with await asyncio.to_thread(draft.open, "wb") as file:
            while True:
                try:
                    async for piece in self._jobs.DownloadUpload(request):
                        await asyncio.to_thread(file.write, piece.data)
                        digest.update(piece.data)
                        request.offset += len(piece.data)
                    break
                except grpc.RpcError as failure:
                    if not isinstance(error := from_rpc_error(failure), Unavailable):
                        raise StartFailure(f"Cannot fetch its files: {error}") from None
                await asyncio.sleep(backoff.next_delay())
            file.flush()
            await asyncio.to_thread(os.fsync, file)
        if digest.hexdigest() != request.digest:
            raise StartFailure("The server's copy of its files is damaged")
