"""Keeps the snapshots fresh."""

import asyncio
import logging
import sys
from datetime import datetime
from functools import partial

from moorage.api.offers.v1.internal_pb2 import Fetched
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_offers import store, topics
from moorage_offers.policy import Policy
from moorage_offers.tables import Source

log = logging.getLogger(__name__)

FETCHES_AT_ONCE = 3
FETCH_LIMIT = 600


class Refresher:
    def __init__(self, chassis: Chassis, policy: Policy, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._term = term
        self._turns = asyncio.Semaphore(FETCHES_AT_ONCE)
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.PRICES_DUE) as alarm:
            self._alarm = alarm
            try:
                await self._chassis.reconcile("prices", self.run_pass, alarm)
            finally:
                for task in self._under_way.values():
                    task.cancel()
                await asyncio.gather(*self._under_way.values(), return_exceptions=True)

    async def run_pass(self) -> datetime | None:
        """Each fetch has a task, so that a slow provider holds up no other."""
        for backend in [backend for backend, task in self._under_way.items() if task.done()]:
            self._under_way.pop(backend).result()  # before the read: a finished fetch must not look due
        state, now = await self._chassis.db.read(store.read_state), self._chassis.world.now()
        waiting = [source for source in state.kept_fresh(now) if source.backend not in self._under_way]
        for source in waiting:
            if source.refresh_at <= now:
                self._under_way[source.backend] = task = asyncio.create_task(self._refresh(source))
                task.add_done_callback(lambda _: self._alarm.ring())
        return min((source.refresh_at for source in waiting if source.refresh_at > now), default=None)

    async def _refresh(self, source: Source) -> None:
        async with self._turns:
            fetched = await _fetch(source)
        if fetched.problem:
            log.warning("cannot refresh the prices of %s: %s", source.backend, fetched.problem)
        interval = self._policy.refresh_interval
        await self._term.write(partial(store.record_fetch, backend=source.backend, fetched=fetched, interval=interval))


async def _fetch(source: Source) -> Fetched:
    arguments = ("-m", "moorage_offers.fetch", source.backend, source.version, source.folder)
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
    try:
        async with asyncio.timeout(FETCH_LIMIT):
            output, _ = await process.communicate()
    except TimeoutError:
        return Fetched(problem=f"The refresh took more than {FETCH_LIMIT} s")
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return (
        Fetched(problem="The refresh crashed. See the server's log")
        if process.returncode
        else Fetched.FromString(output)
    )
