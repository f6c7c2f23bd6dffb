"""Speaks for one pod as a host's agent does for its host."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.api.instances.v1.berths_pb2 import Berth
from moorage.api.jobs.v1.agent_pb2 import AnswerRollCallRequest, Assignment, Goal, Trace
from moorage.errors import FailedPrecondition
from moorage.wire import pods
from moorage.wire.backoff import Backoff
from moorage.wire.bounds import DELIVERY_PATIENCE
from moorage.wire.channels import with_token
from moorage_agent.assignments import follow_assignments
from moorage_agent.downloads import Downloads
from moorage_agent.job_secrets import Secrets
from moorage_agent.pods.attempt import PodAttempt, Surroundings
from moorage_agent.pods.cluster import Cluster
from moorage_agent.pods.gauge import PodGauge
from moorage_agent.pods.opening import Terms
from moorage_agent.pods.watch import PodWatch
from moorage_agent.reach.tunnels import Tunnels
from moorage_agent.reporter import Reporter
from moorage_agent.sampling.outbox import Outbox
from moorage_agent.shipping import Shipper
from moorage_agent.waiting import wait_at_most

# The server releases a job's host a moment after it withdraws the job, and then waits to hear that nothing is owed.
BEAT_SOON = 0.25


class BerthAgent:
    def __init__(
        self, berth: Berth, cluster: Cluster, watch: PodWatch, channels: Sequence[grpc.aio.Channel], folder: Path
    ) -> None:
        self._berth = berth
        self._control, bulk, tunnels = (with_token(channel, lambda: berth.agent_token) for channel in channels)
        self._outbox = Outbox(bulk)
        self._around = Surroundings(
            berth.machine_id,
            cluster,
            watch,
            folder,
            Reporter(self._control),
            bulk,
            Shipper(bulk),
            Downloads(bulk, folder),
            PodGauge(self._outbox),
            Secrets(self._control),
        )
        self._attempts: dict[str, PodAttempt] = {}
        self._tunnels = Tunnels(tunnels, self._attempts, self._archive)
        self._news = asyncio.Event()
        self._is_assigned = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.let_go = asyncio.Event()

    async def run(self) -> None:
        """Returns once it has been let go and owes nothing, or fails if any of its loops does."""
        duties = (self._watch(), self._beat(), self._tunnels.run(), self._around.reporter.run(), self._outbox.run())
        self._tasks.update(map(asyncio.create_task, (*duties, self._leave())))
        try:
            done, _ = await asyncio.wait([*self._tasks, self._crash], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in self._tasks:
                task.cancel()

    async def _leave(self) -> None:
        await self.let_go.wait()
        await wait_at_most(DELIVERY_PATIENCE.total_seconds(), *(each.delivered for each in self._attempts.values()))

    async def _watch(self) -> None:
        async for batch in follow_assignments(self._control, self._answer):
            for assignment in (each for each in batch.items if each.goal != Goal.GOAL_LEAVE):
                self._apply(assignment)
            if batch.snapshot:
                pod = await anext(self._around.watch.versions(self._berth.machine_id))
                # The server may have its job's end, and still lack the last of the output.
                earlier = {terms.attempt_id} if pod and (terms := Terms.of_pod(pod)) else set()
                for attempt_id in {*self._attempts, *earlier} - {assignment.attempt_id for assignment in batch.items}:
                    self._apply(Assignment(attempt_id=attempt_id, goal=Goal.GOAL_WITHDRAWN))
                self._is_assigned.set()

    async def _answer(self) -> AnswerRollCallRequest:
        pod = await anext(self._around.watch.versions(self._berth.machine_id))
        terms = Terms.of_pod(pod) if pod else None
        return AnswerRollCallRequest(traces=[Trace(attempt_id=terms.attempt_id)] if terms else [])

    def _apply(self, assignment: Assignment) -> None:
        if (attempt := self._attempts.get(assignment.attempt_id)) is None:
            attempt = self._attempts[assignment.attempt_id] = PodAttempt(assignment.attempt_id, self._around)
            self._tasks.add(asyncio.create_task(self._see_to(attempt, assignment)))
        attempt.steer(assignment.goal)
        if assignment.goal == Goal.GOAL_RUN:
            attempt.limit.change_to(assignment.max_duration.ToNanoseconds() / 1e9)
        if assignment.HasField("probing"):
            attempt.serve(assignment.probing)
        attempt.presence.limit_to(assignment.inactivity_duration.ToNanoseconds() / 1e9)

    async def _see_to(self, attempt: PodAttempt, assignment: Assignment) -> None:
        try:
            await attempt.run(assignment.launch if assignment.HasField("launch") else None)
        except Exception as error:
            self._crash.set_exception(error)
        await attempt.withdrawn.wait()
        await asyncio.sleep(BEAT_SOON)
        self._news.set()

    async def _beat(self) -> None:
        instances, backoff = InstanceAgentServiceStub(self._control), Backoff()
        await self._is_assigned.wait()
        while True:
            pause = backoff.next_delay()
            if self._is_alive():
                owes = not all(attempt.delivered.is_set() for attempt in self._attempts.values())
                with suppress(grpc.RpcError):
                    reply = await instances.Heartbeat(HeartbeatRequest(hardware=self._berth.hardware, owes=owes))
                    pause, self._around.gauge.interval = (
                        each.ToNanoseconds() / 1e9 for each in (reply.interval, reply.sample_interval)
                    )
                    backoff.reset()
            for attempt in self._attempts.values():
                attempt.presence.hold(bool(backoff.failures))
            await wait_at_most(pause, self._news)
            self._news.clear()

    def _is_alive(self) -> bool:
        """Silence makes the server ask the provider. Once a pod has a job, it is the agent that reports its fate."""
        pod = self._around.watch.get(self._berth.machine_id)
        is_waiting = pod and not pod["metadata"].get("deletionTimestamp") and "running" in pods.state_of(pod, pods.GATE)
        return self._around.watch.is_current and bool(is_waiting or self._attempts)

    def _archive(self, attempt_id: str, path: str) -> AsyncGenerator[bytes, None]:
        if (attempt := self._attempts.get(attempt_id)) is None or attempt.ended.is_set():
            raise FailedPrecondition("A pod's files end with its job.")
        return attempt.archive(path)
