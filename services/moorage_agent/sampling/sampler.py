"""Samples every running job at each interval."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import grpc
import psutil

from moorage.api.metrics.v1.agent_pb2 import Frame
from moorage_agent.inventory import Inventory
from moorage_agent.runtimes.engine import Engine
from moorage_agent.sampling import dcgm
from moorage_agent.sampling.gauge import Gauge, steady_clock
from moorage_agent.sampling.outbox import Outbox
from moorage_agent.sampling.trees import children_by_parent
from moorage_agent.supervision.container_job import DOCKER_ERRORS
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.records import Status
from moorage_agent.waiting import wait_at_most

log = logging.getLogger(__name__)

# Until the server has said.
DEFAULT_INTERVAL = 10.0
# An exporter renews its figures every 30 s by default.
INTERVALS_PER_RELAY = 3


class Sampler:
    def __init__(self, engine: Engine, inventory: Inventory, channel: grpc.aio.Channel) -> None:
        self._engine = engine
        self._inventory = inventory
        self._outbox = Outbox(channel)
        self._gauges: dict[str, Gauge] = {}
        self._interval = DEFAULT_INTERVAL
        self._dcgm_port = 0
        self._dcgm_problem = ""
        self._retimed = asyncio.Event()
        self._configured = asyncio.Event()

    def configure(self, interval: float, dcgm_port: int) -> None:
        self._dcgm_port = dcgm_port
        self._configured.set()
        if interval and interval != self._interval:
            self._interval = interval
            self._retimed.set()

    def add(self, attempt_id: str, folder: AttemptFolder, status: Status) -> None:
        with suppress(OSError, ValueError):  # an order that a power cut has torn
            if attempt_id not in self._gauges:
                self._gauges[attempt_id] = Gauge(attempt_id, folder, status, self._engine)

    def remove(self, attempt_id: str) -> None:
        self._gauges.pop(attempt_id, None)

    async def run(self) -> None:
        await asyncio.gather(self._sample(), self._relay(), self._outbox.run())

    async def _sample(self) -> None:
        while True:
            due = steady_clock() + self._interval
            if self._gauges:
                frame = await asyncio.to_thread(self._read, list(self._gauges.values()))
                if frame.samples:
                    self._outbox.add(frame)
            await wait_at_most(max(self._interval / 2, due - steady_clock()), self._retimed)
            self._retimed.clear()

    def _read(self, gauges: Sequence[Gauge]) -> Frame:
        gpus = self._inventory.gpu_usage({gpu_id for gauge in gauges for gpu_id in gauge.order.gpu_ids})
        frame, children = Frame(clock=steady_clock()), cache(children_by_parent)
        for gauge in gauges:
            with suppress(psutil.Error, ValueError, *DOCKER_ERRORS):  # it has just ended
                frame.samples.append(gauge.read(gpus, children))
        return frame

    async def _relay(self) -> None:
        """Apart from the samples, so that a slow exporter makes no gap in them."""
        await self._configured.wait()
        while True:
            await asyncio.sleep(self._interval * INTERVALS_PER_RELAY)
            holders = {gpu_id: key for key, gauge in self._gauges.items() for gpu_id in gauge.order.gpu_ids}
            if holders and self._dcgm_port:
                await asyncio.to_thread(self._read_exporter, holders)

    def _read_exporter(self, holders: dict[str, str]) -> None:
        try:
            self._outbox.relay, self._dcgm_problem = dcgm.relay_of(dcgm.fetch(self._dcgm_port), holders), ""
        except Exception as error:  # any program may have that port
            if self._dcgm_problem != type(error).__name__:
                log.info("cannot read a DCGM exporter on port %s: %s", self._dcgm_port, error)
            self._dcgm_problem = type(error).__name__
