"""What the two runtimes have in common."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage_agent.gpus.grants import Grant
from moorage_agent.runtimes.cluster import node_key
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.records import Order

T = TypeVar("T")


@dataclass(frozen=True)
class Preparation:
    attempt_id: str
    launch: Launch
    folder: AttemptFolder
    uploads: Mapping[str, Path]
    volumes: Sequence[Path]
    """Where the host has each of the spec's."""
    grant: Grant
    say: Callable[[str], None]
    """Tells the user what the attempt waits for."""

    def order(self) -> Order:
        """The part of the order that does not depend on the runtime."""
        spec = self.launch.spec
        return Order(
            folder=str(self.folder.path),
            stop_signal=spec.stop_signal,
            stop_grace=spec.stop_grace.ToNanoseconds() / 1e9,
            log_quota=self.launch.log_quota,
            node_key=node_key(self.launch)[0],
            node_address=self.launch.placement.internal_ip,
            gpu_ids=list(self.launch.placement.gpu_ids),
        )


async def to_the_end(work: Awaitable[T]) -> T:
    """Delays a cancellation until the work is over, so that cleaning up cannot race with it."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
