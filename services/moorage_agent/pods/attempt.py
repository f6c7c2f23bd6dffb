"""One attempt in its pod, from its assignment until the server has everything about it."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import grpc

from moorage.api.jobs.v1.agent_pb2 import AttemptReport, Goal, Health, Launch, Probing
from moorage.units import capitalized
from moorage.wire import pods
from moorage.wire.backoff import Backoff
from moorage.wire.job_paths import KIT
from moorage.wire.pods import Pod
from moorage_agent.downloads import Downloads
from moorage_agent.job_secrets import Secrets
from moorage_agent.pods import endings, sessions
from moorage_agent.pods.cluster import Cluster, ClusterError
from moorage_agent.pods.entering import Entrance
from moorage_agent.pods.gauge import PodGauge
from moorage_agent.pods.lookout import PodLookout
from moorage_agent.pods.opening import Terms, open_gate
from moorage_agent.pods.output import Output
from moorage_agent.pods.time_limit import TimeLimit
from moorage_agent.pods.trail import Trail, stored_log
from moorage_agent.pods.watch import PodWatch
from moorage_agent.reach.presence import Presence
from moorage_agent.reporter import Reporter, report_of
from moorage_agent.shipping import Shipper
from moorage_agent.supervision.folder import IDLE, KILL, STOP, AttemptFolder, Pipes
from moorage_agent.supervision.job import StartFailure, Verdict
from moorage_agent.supervision.records import Status
from moorage_agent.waiting import wait_at_most

log = logging.getLogger(__name__)

LONGEST_PAUSE = 5
SIGNAL_TRIES = 10


@dataclass(frozen=True)
class Surroundings:
    pod_name: str
    cluster: Cluster
    watch: PodWatch
    folder: Path
    reporter: Reporter
    bulk: grpc.aio.Channel
    shipper: Shipper
    downloads: Downloads
    gauge: PodGauge
    secrets: Secrets


class PodAttempt:
    def __init__(self, attempt_id: str, around: Surroundings) -> None:
        self._id = attempt_id
        self._around = around
        self._folder = AttemptFolder(around.folder / attempt_id)
        self._entrance = Entrance(around.cluster, around.pod_name)
        self._status = Status()
        self._stopped_by: bytes | None = None
        self._overstayed = 0.0
        self._finish_ns = 0
        self._stop, self._kill = asyncio.Event(), asyncio.Event()
        self._probing: asyncio.Future[Probing] = asyncio.get_running_loop().create_future()
        self._lookout: PodLookout | None = None
        self.ended, self.delivered, self.withdrawn = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.limit = TimeLimit()
        self.presence = Presence(lambda: self._call_off(IDLE))

    def steer(self, goal: Goal.ValueType) -> None:
        if goal != Goal.GOAL_RUN:
            self._call_off(KILL if goal == Goal.GOAL_ABORT else STOP)
        if goal == Goal.GOAL_WITHDRAWN:
            self.withdrawn.set()

    def serve(self, probing: Probing) -> None:
        if not self._probing.done():
            self._probing.set_result(probing)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Port zero is its SSH server."""
        known = self._lookout.health if self._lookout else Health()
        return await sessions.connect(self._entrance, port, is_known=port == known.port)

    def archive(self, path: str) -> AsyncGenerator[bytes, None]:
        return sessions.archive_of(self._entrance, path)

    async def run(self, launch: Launch | None) -> None:
        pod = await anext(self._around.watch.versions(self._around.pod_name))
        is_adopted = bool(pod and endings.started_at(pod))
        try:
            if pod and not is_adopted:
                pod = await self._start_unless_stopped(pod, launch)
        except StartFailure as failure:
            await self._abandon(Verdict(failure.reason, str(failure)))
        else:
            terms = Terms.of_pod(pod) if pod else None
            if pod and terms and terms.attempt_id == self._id and endings.started_at(pod):
                await asyncio.gather(self._follow(pod, terms), self._deliver(pod, terms, is_adopted=is_adopted))
            else:
                await self._abandon(
                    endings.verdict_on(pod, 0, self._stopped_by, timed_out=False) if pod else endings.DELETED
                )
        self.delivered.set()
        await asyncio.to_thread(shutil.rmtree, self._folder.path, ignore_errors=True)

    def _call_off(self, command: bytes) -> None:
        if not self.ended.is_set() and not self._overstayed:
            self._stopped_by = self._stopped_by or command
        self._stop.set()
        if command == KILL:
            self._kill.set()

    async def _start_unless_stopped(self, pod: Pod, launch: Launch | None) -> Pod | None:
        """Returns the pod once its job has started, or will not."""
        terms = Terms.of_launch(self._id, launch) if launch else Terms.of_pod(pod)
        if not self._stop.is_set() and terms:
            starting = asyncio.create_task(self._start(terms, launch))
            stopping = asyncio.create_task(self._stop.wait())
            either: list[asyncio.Task[Any]] = [starting, stopping]
            done, _ = await asyncio.wait(either, timeout=terms.start_timeout, return_when=asyncio.FIRST_COMPLETED)
            for task in either:
                task.cancel()
            if starting in done:
                return starting.result()
            if not done:
                raise StartFailure.too_slow(timedelta(seconds=terms.start_timeout))
        return self._around.watch.get(self._around.pod_name) or pod

    async def _start(self, terms: Terms, launch: Launch | None) -> Pod | None:
        around, is_open, backoff, last = self._around, False, Backoff(LONGEST_PAUSE), None
        async for pod in around.watch.versions(around.pod_name):
            if pod is None or endings.started_at(pod) or endings.is_over(pod, _now()):
                return pod or last
            last = pod
            if launch and not is_open and not pods.is_past_gate(pod):
                launch = await around.secrets.complete(self._id, launch, self._say)
                uploads = await around.downloads.fetch_all(self._id, launch, self._say)
                try:
                    await open_gate(around.cluster, pod, terms, launch, uploads)
                    is_open = True
                    self._say(
                        f"Starting its container, for which its node may pull `{pod['spec']['containers'][0]['image']}`"
                    )
                except ClusterError as error:
                    self._say(f"{capitalized(str(error))}. It is tried again")
                    await asyncio.sleep(backoff.next_delay())
        return None

    async def _abandon(self, verdict: Verdict) -> None:
        """A pod whose gate may be open is deleted first, or its job could start after its end was reported."""
        name, backoff = self._around.pod_name, Backoff(LONGEST_PAUSE)
        while (pod := self._around.watch.get(name)) and not pod["metadata"].get("deletionTimestamp"):
            with suppress(ClusterError):
                await self._around.cluster.call("DELETE", f"pods/{name}", {"gracePeriodSeconds": 1})
            await asyncio.sleep(backoff.next_delay())
        self.ended.set()
        self._status = Status(finish_ns=time.time_ns(), reason=verdict.reason, message=verdict.message)
        await self._report().wait()

    async def _deliver(self, pod: Pod, terms: Terms, *, is_adopted: bool) -> None:
        """Copies and ships the job's output, and reports its end with the length of that."""
        self._folder.path.mkdir(mode=0o700, exist_ok=True)
        stored = await stored_log(self._around.bulk, self._id, self._folder) if is_adopted else None
        trail = Trail(self._folder, stored)
        has_opening = "command" in pod["spec"]["containers"][0]
        output = Output(
            self._around.cluster, pod["metadata"]["name"], self._folder, trail, terms.log_quota, has_opening=has_opening
        )
        pipes = Pipes(self._folder)
        shipping = asyncio.create_task(
            self._around.shipper.ship(self._id, self._folder, trail.start, trail.resume_point)
        )
        try:
            await output.copy(self.ended, pipes.output_bell)
        finally:
            pipes.close()
            output.spool.close()
        self._status.log_dropped, self._status.finish_ns = output.spool.dropped, self._finish_ns
        await asyncio.gather(self._report().wait(), shipping)

    async def _follow(self, pod: Pod, terms: Terms) -> None:
        status, started = self._status, endings.started_at(pod) or _now()
        status.start_ns = min(time.time_ns(), int(started.timestamp() * 1e9))
        self.presence.start()
        self.limit.default_to(terms.max_duration)
        duties = [
            self._time_out(),
            self._stop_when_told(terms),
            self.limit.keep_deadline(self._around.cluster, pod, status.start_ns / 1e9, terms.stop_grace),
            self._look_out(),
            self._around.gauge.run(self._entrance, terms, started),
            self._settle_in(pod),
        ]
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            async for news in self._around.watch.versions(self._around.pod_name):
                if news is None or endings.is_over(pod := news, _now()):
                    break
                if self._lookout:
                    self._lookout.heed(is_up=pods.condition_of(pod, "Ready").get("status") == "True")
        finally:
            for task in tasks:
                if not task.cancel() and (error := task.exception()):
                    log.error("a duty to a pod has failed", exc_info=error)
        self._finish_ns = int(endings.finished_at(pod, _now()).timestamp() * 1e9)
        self.presence.stop()
        self._lookout = None
        status.reason, status.message = endings.verdict_on(
            pod, self._overstayed or self.limit.seconds, self._stopped_by, timed_out=bool(self._overstayed)
        )
        status.exit_code = outcome.code if (outcome := endings.exit_of(pod)) else None
        self.ended.set()

    async def _settle_in(self, pod: Pod) -> None:
        """Gives the server the job's start and its folder."""
        backoff = Backoff(LONGEST_PAUSE)
        has_folder = "command" in pod["spec"]["containers"][0]
        while not self._status.cwd:
            with suppress(ClusterError):
                self._status.cwd = (await self._entrance.ask(f"cat {KIT}/folder" if has_folder else "pwd")).strip()
            self._report()
            await asyncio.sleep(backoff.next_delay())

    async def _time_out(self) -> None:
        await self.limit.expiry(self._status.start_ns / 1e9 + 1)  # the cluster drops fractions of a second
        if not self._stop.is_set():
            self._overstayed = self.limit.seconds
            self._stop.set()

    async def _stop_when_told(self, terms: Terms) -> None:
        await self._stop.wait()
        if not self._kill.is_set():
            await self._signal(terms.stop_signal.removeprefix("SIG"))
            await wait_at_most(terms.stop_grace, self._kill)
        while True:
            await self._signal("KILL")
            await asyncio.sleep(LONGEST_PAUSE)

    async def _signal(self, name: str) -> None:
        """Process -1 is all the rest of the pod. A job that cannot be entered is ended with its pod."""
        backoff = Backoff(LONGEST_PAUSE)
        tries = SIGNAL_TRIES
        while tries:
            with suppress(ClusterError):
                await self._entrance.ask(f"kill -{name} -1")
                return
            tries -= self._around.watch.is_current  # a cut link must not cost the job its grace
            await asyncio.sleep(backoff.next_delay())
        with suppress(ClusterError):
            await self._around.cluster.call("DELETE", f"pods/{self._around.pod_name}")

    async def _look_out(self) -> None:
        self._lookout = PodLookout(self._entrance, await asyncio.shield(self._probing), self._report)
        await self._lookout.run()

    def _say(self, message: str) -> None:
        self._around.reporter.report(AttemptReport(attempt_id=self._id, message=message))

    def _report(self) -> asyncio.Event:
        health = self._lookout.health if self._lookout else None
        return self._around.reporter.report(report_of(self._id, self._status, self._folder, health))


def _now() -> datetime:
    return datetime.now(timezone.utc)
