"""Hosts that speak the agent's protocol and run nothing."""

import asyncio
import random
import time
from collections.abc import Sequence

import grpc

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest, JoinFleetRequest, JoinToken
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.api.instances.v1.fleets_pb2 import Gpu, Hardware
from moorage.api.jobs.v1.agent_pb2 import AttemptReport, ReportAttemptsRequest, WatchAssignmentsRequest
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.api.metrics.v1.agent_pb2 import Frame, GpuUsage, PushSamplesRequest, Sample
from moorage.api.metrics.v1.agent_pb2_grpc import MetricAgentServiceStub
from moorage.wire.channels import with_token
from moorage.wire.messages import from_word
from moorage.wire.times import timestamp_of_ns

GB = 1 << 30
# One in ten GPUs is idle at any time, which is what gives the ledger work.
USE = (0, *range(91, 100))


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
    def __init__(self, channel: grpc.aio.Channel, gpus: int) -> None:
        self._channel = channel
        cards = [Gpu(id=f"GPU-{number}", vendor="nvidia", name="H100", memory=80) for number in range(gpus)]
        self._hardware = Hardware(arch="x86", cpus=8 * gpus, memory=64 * gpus, disk=1000, gpus=cards)
        self.attempt_ids: list[str] = []
        self.pushes = 0

    async def join(self, invitation: str, name: str) -> None:
        request = JoinFleetRequest(secret=from_word(JoinToken, invitation).secret, hostname=name)
        self._channel = with_token(
            self._channel, (await InstanceAgentServiceStub(self._channel).JoinFleet(request)).agent_token
        )
        await InstanceAgentServiceStub(self._channel).Heartbeat(HeartbeatRequest(hardware=self._hardware))

    async def take_jobs(self) -> None:
        """Returns once each GPU has one."""
        jobs = JobAgentServiceStub(self._channel)
        watch = jobs.WatchAssignments(WatchAssignmentsRequest())
        async for reply in watch:
            self.attempt_ids += [each.attempt_id for each in reply.items if each.attempt_id not in self.attempt_ids]
            if len(self.attempt_ids) == len(self._hardware.gpus):
                break
        watch.cancel()
        reports = [
            AttemptReport(attempt_id=each, start_time=timestamp_of_ns(time.time_ns())) for each in self.attempt_ids
        ]
        await jobs.ReportAttempts(ReportAttemptsRequest(reports=reports))

    async def push_samples(self, interval: float) -> None:
        metrics, began = MetricAgentServiceStub(self._channel), time.monotonic()
        due = began + random.uniform(0, interval)
        while True:
            await asyncio.sleep(due - time.monotonic())
            now, due = time.monotonic(), due + interval
            await metrics.PushSamples(
                PushSamplesRequest(clock=now, frames=[frame_of(self.attempt_ids, now, now - began)])
            )
            self.pushes += 1
