"""An agent that speaks the real protocol, and keeps the rules of the real one."""

import asyncio
from contextlib import suppress

import grpc

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.api.instances.v1.fleets_pb2 import Setup
from moorage.api.jobs.v1.agent_pb2 import (
    AttemptReport,
    Goal,
    Outcome,
    ReportAttemptsRequest,
    WatchAssignmentsRequest,
)
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.api.logs.v1.agent_pb2 import AppendLogRequest
from moorage.api.logs.v1.agent_pb2_grpc import LogAgentServiceStub
from moorage.api.logs.v1.logs_pb2 import LogChunk, TimeMark
from moorage.errors import Unauthenticated, Unavailable
from moorage.wire.backoff import Backoff
from moorage.wire.channels import with_token
from moorage.wire.status import from_rpc_error
from moorage.wire.times import timestamp
from moorage.wire.watch import follow
from tests.simulation.jobs import Job
from tests.simulation.network import Peer


class Agent(Peer):
    def __init__(self, host):
        super().__init__(host)
        self._host, self._stage = host, host.stage
        self._attempts = {}
        self.spawn(self._run())

    async def _run(self):
        host = self._host
        if not host.token:
            try:
                reply = await self.insist(
                    InstanceAgentServiceStub(host.network.dial("instances")).JoinFleet, host.joining
                )
            except Unauthenticated:
                return
            host.instance_id, host.token = reply.instance.id, reply.agent_token
        self.jobs, self.logs = JobAgentServiceStub(self._dial("jobs")), LogAgentServiceStub(self._dial("logs"))
        for attempt_id in host.jobs:
            self._take_on(attempt_id, None)
        self.spawn(self._beat())
        watch = self.jobs.WatchAssignments
        async for batch in follow(lambda at: watch(WatchAssignmentsRequest(cursor=at)), self._backoff()):
            self._apply(batch)

    async def insist(self, call, request):
        """A request that is a function is made anew for each try."""
        backoff = self._backoff()
        while True:
            try:
                return await call(request() if callable(request) else request, timeout=30)
            except grpc.RpcError as failure:
                if not isinstance(error := from_rpc_error(failure), Unavailable):
                    raise error from None
            await asyncio.sleep(backoff.next_delay())

    async def _beat(self):
        host, beat, sent_at = self._host, InstanceAgentServiceStub(self._dial("instances")).Heartbeat, 0.0

        def request():
            nonlocal sent_at
            sent_at, owes = self._stage.time(), not all(each.delivered.is_set() for each in self._attempts.values())
            return HeartbeatRequest(hardware=host.hardware, setup=Setup(folder="/var/lib/moorage"), owes=owes)

        while not (reply := await self.insist(beat, request)).retire:
            host.heard_at = sent_at
            await asyncio.sleep(reply.interval.ToTimedelta().total_seconds())
        for attempt in self._attempts.values():
            attempt.steer(Goal.GOAL_ABORT)
        for attempt in list(self._attempts.values()):
            await attempt.delivered.wait()
        with suppress(grpc.RpcError):
            await beat(HeartbeatRequest(retired=True), wait_for_ready=True, timeout=20)
        host.destroy()

    def _apply(self, batch):
        told = {each.attempt_id for each in batch.items}
        for attempt_id, attempt in self._attempts.items() if batch.snapshot else ():
            if attempt_id not in told:
                attempt.steer(Goal.GOAL_WITHDRAWN)
        for each in sorted(batch.items, key=lambda each: each.goal != Goal.GOAL_WITHDRAWN):
            if each.attempt_id not in self._attempts and each.goal != Goal.GOAL_WITHDRAWN:
                self._take_on(each.attempt_id, each.launch if each.HasField("launch") else None)
            if attempt := self._attempts.get(each.attempt_id):
                attempt.steer(each.goal)

    def _take_on(self, attempt_id, launch):
        stale = [each.id for each in self._attempts.values() if each.goal == Goal.GOAL_WITHDRAWN]
        self._attempts[attempt_id] = attempt = _Attempt(self, self._host, attempt_id)
        self.spawn(attempt.run(launch, stale)).add_done_callback(lambda _: self._attempts.pop(attempt_id))

    def _dial(self, service):
        return with_token(self._host.network.dial(service), self._host.token)

    def _backoff(self):
        return Backoff(3, self._stage.random)


class _Attempt:
    def __init__(self, agent, host, attempt_id):
        self._agent, self._host, self._stage, self.id = agent, host, host.stage, attempt_id
        self._withdrawn = asyncio.Event()
        self.goal = Goal.GOAL_RUN
        self.delivered = asyncio.Event()

    def steer(self, goal):
        self.goal = goal
        if goal == Goal.GOAL_WITHDRAWN:
            self._withdrawn.set()
        if goal != Goal.GOAL_RUN and (job := self._host.jobs.get(self.id)) and job.outcome is None:
            self._host.promises.on_stop(job)
            job.stop(grace=0 if goal == Goal.GOAL_ABORT else 3)

    async def run(self, launch, stale):
        failure = None if self.id in self._host.jobs else await self._start(launch, stale)
        if failure is None:
            job, news = self._host.jobs[self.id], (asyncio.Event(), asyncio.Event())
            job.on_change = lambda: [event.set() for event in news]
            await asyncio.gather(self._follow(job, news[0]), self._ship(job, news[1]))
        else:
            await self._report(lambda: AttemptReport(attempt_id=self.id, outcome=Outcome(reason=failure)))
        self.delivered.set()
        await self._withdrawn.wait()
        self._host.jobs.pop(self.id, None)

    async def _start(self, launch, stale):
        """Returns why the job did not start, if it did not."""
        host = self._host
        await asyncio.sleep(self._stage.random.uniform(0, 2))
        for job in [each for each in host.running if each.id in stale]:
            await job.ended.wait()
        if self.goal != Goal.GOAL_RUN:
            return "unspecified"
        if launch is None:
            return "executor_error"
        if not all(map(host.has_disk, launch.placement.volume_ids)):
            return "volume_error"
        job = Job(self._stage, host, self.id, launch)
        self._stage.note(host.name, f"{job.name} starts")
        host.promises.on_start(job)
        host.jobs[self.id] = job
        return None

    async def _follow(self, job, news):
        told = None
        while not (told and told.HasField("outcome")):
            if (report := job.report()) != told:
                await self._report(job.report)
                told = report
            else:
                news.clear()
                await news.wait()

    async def _report(self, report):
        def request():
            return ReportAttemptsRequest(reports=[report()], send_time=timestamp(self._stage.now()))

        await self._agent.insist(self._agent.jobs.ReportAttempts, request)

    async def _ship(self, job, news):
        def request():
            mark = TimeMark(offset=stored, time=timestamp(job.started_at))
            return AppendLogRequest(
                attempt_id=job.id, chunk=LogChunk(offset=stored, data=job.output[stored:], marks=[mark])
            )

        stored = 0
        while job.outcome is None or stored < len(job.output):
            if stored < len(job.output):
                stored = (await self._agent.insist(self._agent.logs.AppendLog, request)).size
            else:
                news.clear()
                await news.wait()
