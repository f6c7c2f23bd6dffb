"""The volumes that are folders on this host."""

from __future__ import annotations

import asyncio
import uuid
from pathlib import Path

import grpc

from moorage.api.volumes.v1.agent_pb2 import ReportDeletionRequest, WatchDeletionsRequest
from moorage.api.volumes.v1.agent_pb2_grpc import VolumeAgentServiceStub
from moorage.wire.backoff import Backoff
from moorage.wire.watch import follow
from moorage_agent import removal


class Folders:
    def __init__(self, state: Path, channel: grpc.aio.Channel) -> None:
        self._root = state.with_name(f"{state.name}-volumes")  # beside it, so that they outlive the agent's removal
        self._volumes = VolumeAgentServiceStub(channel)

    def open(self, volume_id: str) -> Path:
        self._root.mkdir(mode=0o711, exist_ok=True)
        if not (folder := self._path(volume_id)).exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)  # whichever user a job runs as. Nobody can list the root to find it
        return folder

    async def delete_as_told(self) -> None:
        async for batch in follow(lambda at: self._volumes.WatchDeletions(WatchDeletionsRequest(cursor=at)), Backoff()):
            for volume_id in batch.items:
                report = ReportDeletionRequest(volume_id=volume_id)
                try:
                    await asyncio.to_thread(removal.remove, self._path(volume_id))
                except OSError as error:
                    report.problem = f"{error.strerror}, in {self._path(volume_id)}"
                await self._report(report)

    async def _report(self, report: ReportDeletionRequest) -> None:
        backoff = Backoff()
        while True:
            try:
                await self._volumes.ReportDeletion(report)
                return
            except grpc.RpcError:
                await asyncio.sleep(backoff.next_delay())

    def _path(self, volume_id: str) -> Path:
        return self._root / str(uuid.UUID(volume_id))
