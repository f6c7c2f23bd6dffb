"""Keeps frames until the metrics service has them."""

from __future__ import annotations

import asyncio
import logging
from collections import deque

import grpc

from moorage.api.metrics.v1.agent_pb2 import Frame, PushSamplesRequest, Relay
from moorage.api.metrics.v1.agent_pb2_grpc import MetricAgentServiceStub
from moorage.wire.backoff import Backoff
from moorage.wire.bounds import MAX_FRAMES
from moorage.wire.status import from_rpc_error
from moorage_agent.gpus.nvidia import BOOT_ID
from moorage_agent.sampling.gauge import steady_clock

log = logging.getLogger(__name__)

MAX_SIZE = 8 << 20
REQUEST_SIZE = 1 << 19
LONGEST_PAUSE = 5


class Outbox:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._metrics = MetricAgentServiceStub(channel)
        self._frames: deque[bytes] = deque()
        self._size = 0
        self._news = asyncio.Event()
        self.relay: Relay | None = None
        """It goes with the next try, and is not repeated: the server must not take old figures for new."""

    def add(self, frame: Frame) -> None:
        """Past its size, the oldest are lost."""
        self._frames.append(frame.SerializeToString())
        self._size += len(self._frames[-1])
        while self._size > MAX_SIZE:
            self._size -= len(self._frames.popleft())
        self._news.set()

    async def run(self) -> None:
        backoff, boot_id = Backoff(LONGEST_PAUSE), BOOT_ID.read_text().strip()
        while True:
            if not self._frames:
                self._news.clear()
                await self._news.wait()
            request = self._request(boot_id)
            try:
                await self._metrics.PushSamples(request)
            except grpc.RpcError as error:
                if not backoff.failures:
                    log.info("cannot push samples, and will try again: %s", from_rpc_error(error))
                await asyncio.sleep(backoff.next_delay())
                continue
            backoff.reset()
            while self._frames and Frame.FromString(self._frames[0]).clock <= request.frames[-1].clock:
                self._size -= len(self._frames.popleft())

    def _request(self, boot_id: str) -> PushSamplesRequest:
        request, size = PushSamplesRequest(boot_id=boot_id, relay=self.relay), 0
        for frame in self._frames:
            request.frames.add().MergeFromString(frame)
            if (size := size + len(frame)) >= REQUEST_SIZE or len(request.frames) == MAX_FRAMES:
                break
        request.clock, self.relay = steady_clock(), None
        return request
