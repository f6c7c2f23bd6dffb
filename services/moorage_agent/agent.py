"""Makes the host match what the server wants of it."""

from __future__ import annotations

import asyncio
import logging
import os
import socket
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from moorage.api.jobs.v1.agent_pb2 import AnswerRollCallRequest, Assignment, Goal, Launch
from moorage.errors import FailedPrecondition
from moorage.wire.channels import dial, with_token
from moorage.wire.roll_call import MAX_TRACES
from moorage.wire.watch import Batch
from moorage_agent import rental
from moorage_agent.assignments import follow_assignments
from moorage_agent.attempt import Attempt
from moorage_agent.config import Config
from moorage_agent.credential import Credential
from moorage_agent.heartbeat import Heartbeat
from moorage_agent.host import Host
from moorage_agent.installing import releases
from moorage_agent.reach import fetching
from moorage_agent.reach.tunnels import Tunnels
from moorage_agent.supervision.folder import AttemptFolder

log = logging.getLogger(__name__)

PRUNE_EVERY = 30
CHECK_DISK_EVERY = 2

# A pull holds a thread for minutes. Threads are made only as they are needed.
MAX_THREADS = 512


class Agent:
    def __init__(self, config: Config) -> None:
        credential, channels = Credential(config), (dial(config.gateway, config.ca) for _ in range(3))
        self._control, bulk, tunnels = (with_token(channel, lambda: credential.token) for channel in channels)
        self._config = config
        self._host = Host(config, self._control, bulk)
        self._attempts: dict[str, Attempt] = {}
        self._heartbeat = Heartbeat(config, credential, self._host, self._control, bulk, self._attempts)
        self._tunnels = Tunnels(tunnels, self._attempts, self._archive)
        self._tasks: set[asyncio.Task[None]] = set()
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> int:
        """Returns its exit code, or fails if any of its loops does. Jobs go on, and the next agent adopts them."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        await self._host.launcher.open()
        for path in list(self._host.attempts.iterdir()):
            if AttemptFolder(path).started:
                self._take_on(path.name, None)
            else:
                await Attempt(path.name, self._host).discard()
        await self._heartbeat.survey()  # before any job, which needs to know the GPUs
        beating = asyncio.create_task(self._heartbeat.run())
        duties = [
            self._watch(),
            self._prune(),
            self._tunnels.run(),
            self._host.reporter.run(),
            self._host.sampler.run(),
        ]
        if self._config.shutdown_after:
            duties.append(rental.shut_down_when(lambda: self._heartbeat.is_abandoned))
        else:
            duties.append(self._host.folders.delete_as_told())
        if self._config.notice_address:
            duties.append(self._heed_notice())
        loops = asyncio.gather(*duties, self._crash)
        either: list[asyncio.Future[Any]] = [beating, loops]
        done, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return int(beating.result() if beating.done() else done.pop().result())

    async def _watch(self) -> None:
        async for batch in follow_assignments(self._control, self._answer):
            self._apply(batch)

    async def _answer(self) -> AnswerRollCallRequest:
        self._host.shipper.doubt()
        traces = {attempt_id: attempt.trace for attempt_id, attempt in self._attempts.items()}
        for ending in await asyncio.to_thread(self._host.leftovers.endings, MAX_TRACES - len(traces)):
            ending.trace.cleared, ending.trace.output = True, ""
            traces.setdefault(ending.trace.attempt_id, ending.trace)
        folder = "" if self._config.shutdown_after else self._config.state
        return AnswerRollCallRequest(traces=traces.values(), hostname=socket.gethostname(), folder=folder)

    def _archive(self, attempt_id: str, path: str) -> AsyncGenerator[bytes, None]:
        attempt = self._attempts.get(attempt_id)
        if not (order := self._host.leftovers.find(os.path.basename(attempt_id)) or (attempt and attempt.order)):
            raise FailedPrecondition(fetching.GONE)
        return fetching.archive_of(order, path, self._host.engine)

    async def _heed_notice(self) -> None:
        await rental.await_notice(self._config.notice_style, self._config.notice_address)
        log.warning("the provider is taking this machine back")
        self._heartbeat.announce_interruption()
        for attempt in self._attempts.values():
            attempt.interrupt()

    def _apply(self, batch: Batch[Assignment]) -> None:
        if batch.snapshot:
            for attempt_id in self._attempts.keys() - {assignment.attempt_id for assignment in batch.items}:
                self._attempts[attempt_id].steer(Goal.GOAL_WITHDRAWN)
        orders = (assignment for assignment in batch.items if assignment.goal != Goal.GOAL_LEAVE)
        for assignment in sorted(orders, key=lambda each: each.goal != Goal.GOAL_WITHDRAWN):
            is_new = assignment.attempt_id not in self._attempts and assignment.goal != Goal.GOAL_WITHDRAWN
            if is_new and not self._heartbeat.is_retiring:
                self._take_on(assignment.attempt_id, assignment.launch if assignment.HasField("launch") else None)
            if attempt := self._attempts.get(assignment.attempt_id):
                attempt.steer(assignment.goal)
                if assignment.goal == Goal.GOAL_RUN:
                    attempt.limit_to(assignment.max_duration.ToNanoseconds() / 1e9)
                if assignment.HasField("probing"):
                    attempt.serve(assignment.probing)
                attempt.presence.limit_to(assignment.inactivity_duration.ToNanoseconds() / 1e9)

    def _take_on(self, attempt_id: str, launch: Launch | None) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            del self._attempts[attempt_id]

            if not task.cancelled() and (error := task.exception()) and not self._crash.done():
                self._crash.set_exception(error)

        stale = [attempt for attempt in self._attempts.values() if attempt.is_stale]
        self._attempts[attempt_id] = Attempt(attempt_id, self._host)
        if self._heartbeat.is_interrupted:
            self._attempts[attempt_id].interrupt()
        task = asyncio.create_task(self._attempts[attempt_id].run(launch, stale))
        task.add_done_callback(forget)
        self._tasks.add(task)

    async def _prune(self) -> None:
        clock, leftovers = asyncio.get_running_loop().time, self._host.leftovers
        due = 0.0
        while not self._heartbeat.is_retiring:
            try:
                if await asyncio.to_thread(leftovers.is_short):
                    await asyncio.to_thread(self._host.shipper.free_spools)
                if clock() >= due:
                    due = clock() + PRUNE_EVERY
                    await asyncio.to_thread(leftovers.prune, self._attempts, is_idle=not self._attempts)
                    if self._config.installed and not self._attempts:  # a supervisor may still run from an earlier one
                        await asyncio.to_thread(releases.prune, self._host.state)
            except OSError as error:
                log.warning("cannot prune: %s", error)
            await asyncio.sleep(CHECK_DISK_EVERY)
        await asyncio.Event().wait()
