"""Everything that is not deterministic, so that a test can replace it."""

import asyncio
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random, SystemRandom
from typing import TypeVar

import grpc

from moorage.wire import channels
from moorage.wire.backoff import Backoff

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class World:
    """Waiting is left to the event loop, whose clock a simulation replaces along with `now`."""

    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    random: Random = field(default_factory=SystemRandom)
    dial: Callable[[str], grpc.aio.Channel] = channels.dial
    dial_one: Callable[[str], grpc.aio.Channel] | None = None
    """For a particular replica, where `dial` balances."""
    executor: Callable[[int, str], Executor] = ThreadPoolExecutor

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def backoff(self, ceiling: float = 1.0) -> Backoff:
        return Backoff(ceiling, self.random)


async def run_in(executor: Executor, work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(executor, work)
