"""Hosts that speak the agent's protocol and run nothing. Each has its own connection, and an agent's loops."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import grpc

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest, JoinFleetRequest, JoinToken
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.api.instances.v1.fleets_pb2 import Gpu, Hardware
from moorage.api.jobs.v1.agent_pb2 import AttemptReport, Goal, Outcome, ReportAttemptsRequest, WatchAssignmentsRequest
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.api.jobs.v1.states_pb2 import AttemptReason
from moorage.api.metrics.v1.agent_pb2 import Frame, GpuUsage, PushSamplesRequest, Sample
from moorage.api.metrics.v1.agent_pb2_grpc import MetricAgentServiceStub
from moorage.api.proxy.v1.agent_pb2 import WatchDialsRequest
from moorage.api.proxy.v1.agent_pb2_grpc import TunnelAgentServiceStub
from moorage.api.volumes.v1.agent_pb2 import WatchDeletionsRequest
from moorage.api.volumes.v1.agent_pb2_grpc import VolumeAgentServiceStub
from moorage.wire.backoff import Backoff
from moorage.wire.channels import dial, with_token
from moorage.wire.messages import from_word
from moorage.wire.times import timestamp_of_ns
from moorage.wire.watch import follow

GB = 1 << 30
GPUS = 10
SAMPLE_INTERVAL = 10
# One in ten GPUs is idle at any time, which is what gives the ledger work.
USE = (0, *range(91, 100))
HARDWARE = Hardware(
    arch="x86",
    cpus=8 * GPUS,
    memory=64 * GPUS,
    disk=1000,
    gpus=[Gpu(id=f"GPU-{number}", vendor="nvidia", name="H100", memory=80) for number in range(GPUS)],
)


def frame_of(attempt_ids: Sequence[str], clock: float, age: float) -> Frame:
    def sample(attempt_id: str) -> Sample:
        gpu = GpuUsage(
            util_percent=random.choice(USE), memory_usage_bytes=random.randrange(80 * GB), memory_total_bytes=80 * GB
        )
        memory = random.randrange(64 * GB)
        return Sample(
            attempt_id=attempt_id, age=age, cpu_seconds=age * 3, memory=memory, working_set=memory, gpus=[gpu]
        )

    return Frame(clock=clock, samples=map(sample, attempt_ids))


class Host:
    def __init__(self, address: str) -> None:
        self._connection = self._channel = dial(address)
        self._loops: list[asyncio.Task[None]] = []
        self._got_job = asyncio.Event()
        self.running: list[str] = []
        self.pushes = 0
        self.heard_at = self.watching_since = 0.0
        """When a heartbeat was last answered, and when its present watch of assignments was."""

    async def join(self, invitation: str, name: str) -> None:
        request = JoinFleetRequest(secret=from_word(JoinToken, invitation).secret, hostname=name)
        token = (await InstanceAgentServiceStub(self._connection).JoinFleet(request, timeout=60)).agent_token
        self._channel = with_token(self._connection, token)
        self._jobs = JobAgentServiceStub(self._channel)
        tunnels, volumes = TunnelAgentServiceStub(self._channel), VolumeAgentServiceStub(self._channel)
        loops = (
            self._beat(),
            self._take_jobs(),
            self._push_samples(),
            _listen(lambda at: tunnels.WatchDials(WatchDialsRequest(cursor=at))),
            _listen(lambda at: volumes.WatchDeletions(WatchDeletionsRequest(cursor=at))),
        )
        self._loops = list(map(asyncio.create_task, loops))

    async def leave(self) -> None:
        """Raises what any of its loops has died of."""
        for loop in self._loops:
            loop.cancel()
            with suppress(asyncio.CancelledError):
                await loop
        await self._connection.close()

    async def end_jobs(self, count: int) -> None:
        """Returns once as many others have taken their places."""
        ended, self.running = self.running[:count], self.running[count:]
        outcome = Outcome(reason=AttemptReason.done_by_runner, exit_code=0, finish_time=timestamp_of_ns(time.time_ns()))
        wanted = len(self.running) + len(ended)
        await self._report([AttemptReport(attempt_id=each, outcome=outcome) for each in ended])
        while len(self.running) < wanted:
            self._got_job.clear()
            await self._got_job.wait()

    async def _beat(self) -> None:
        instances, request = InstanceAgentServiceStub(self._channel), HeartbeatRequest(hardware=HARDWARE)
        while True:
            reply = await _until_answered(lambda: instances.Heartbeat(request))
            self.heard_at = time.monotonic()
            await asyncio.sleep(reply.interval.ToTimedelta().total_seconds())

    async def _take_jobs(self) -> None:
        async def watch(cursor: str):
            is_first = True
            async for reply in self._jobs.WatchAssignments(WatchAssignmentsRequest(cursor=cursor)):
                if is_first:
                    self.watching_since, is_first = time.monotonic(), False
                yield reply

        async for batch in follow(watch, Backoff()):
            started = [each.attempt_id for each in batch.items if each.goal == Goal.GOAL_RUN]
            if new := [each for each in started if each not in self.running]:
                self.running += new
                self._got_job.set()
                now = timestamp_of_ns(time.time_ns())
                await self._report([AttemptReport(attempt_id=each, start_time=now) for each in new])

    async def _report(self, reports: list[AttemptReport]) -> None:
        request = ReportAttemptsRequest(reports=reports, send_time=timestamp_of_ns(time.time_ns()))
        await _until_answered(lambda: self._jobs.ReportAttempts(request))

    async def _push_samples(self) -> None:
        metrics, began = MetricAgentServiceStub(self._channel), time.monotonic()
        due = began + random.uniform(0, SAMPLE_INTERVAL)
        while True:
            await asyncio.sleep(due - time.monotonic())
            now = time.monotonic()
            due = max(due + SAMPLE_INTERVAL, now)
            with suppress(grpc.RpcError):
                await metrics.PushSamples(
                    PushSamplesRequest(clock=now, frames=[frame_of(self.running, now, now - began)])
                )
                self.pushes += 1


async def _listen(watch: Callable) -> None:
    async for _ in follow(watch, Backoff()):
        pass


async def _until_answered(call: Callable[[], Awaitable]):
    backoff = Backoff()
    while True:
        with suppress(grpc.RpcError):
            return await call()
        await asyncio.sleep(backoff.next_delay())
