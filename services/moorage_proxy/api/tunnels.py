import asyncio
from collections.abc import AsyncIterator
from typing import Any

from sqlalchemy.orm import Session

from moorage.api.jobs.v1.internal_pb2 import AttemptRecord, GetAttemptRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.jobs.v1.states_pb2 import Runtime
from moorage.api.proxy.v1 import agent_pb2 as agent
from moorage.api.proxy.v1.tunnels_pb2 import Frame, OpenTunnelRequest
from moorage.errors import FailedPrecondition, InvalidArgument, PermissionDenied, Unavailable, Violation
from moorage_chassis.db.watch import WIDE_NET, watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_proxy import store, topics
from moorage_proxy.switchboard import Switchboard

MAX_TUNNELS_PER_JOB = 256


class TunnelApi:
    def __init__(self, chassis: Chassis, switchboard: Switchboard) -> None:
        self._switchboard = switchboard
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))

    async def open_tunnel(self, requests: AsyncIterator[OpenTunnelRequest], caller: Caller) -> AsyncIterator[Frame]:
        first = await anext(requests, OpenTunnelRequest())
        attempt = (await self._find(first, caller)).attempt
        place, frames, ended = attempt.placement, (request.frame async for request in requests), False
        if place.runtime == Runtime.pod and attempt.HasField("finish_time"):
            raise FailedPrecondition("That job has ended, and its pod's files with it.")
        limits = store.DIAL_TIMEOUT.total_seconds(), MAX_TUNNELS_PER_JOB
        try:
            async with self._switchboard.call(
                place.instance_id, attempt.id, first.target, frames, *limits
            ) as from_host:
                async for frame in from_host:
                    ended |= frame.end
                    yield frame
        except TimeoutError:
            raise FailedPrecondition(f"The host `{place.instance}` does not answer.", reason="HOST_SILENT") from None
        if not ended:
            raise Unavailable(f"The connection to `{place.instance}` broke.", reason="TUNNEL_BROKEN")

    async def _find(self, request: OpenTunnelRequest, caller: Caller) -> AttemptRecord:
        kind = request.target.WhichOneof("kind")
        if kind is None or (kind == "port" and not 0 < request.target.port < 1 << 16):
            raise InvalidArgument.of(Violation("target", "needs `ssh`, `path`, `presence`, or a `port` up to 65535"))
        record: AttemptRecord = await self._jobs.GetAttempt(
            GetAttemptRequest(project=request.project, run=request.run, job=request.job)
        )
        if not (caller.admin or caller.id == record.user_id):
            raise PermissionDenied("Only the user who submitted a run, or a global admin, may reach into it.")
        if record.finished and (kind != "path" or not record.attempt.HasField("start_time")):
            raise FailedPrecondition(f"That job has ended. {record.attempt.status_message}.", reason="JOB_ENDED")
        if not record.attempt.HasField("start_time"):
            raise FailedPrecondition("That job has not started yet.", reason="JOB_NOT_STARTED")
        return record


class AgentApi:
    def __init__(self, chassis: Chassis, switchboard: Switchboard) -> None:
        self._chassis = chassis
        self._switchboard = switchboard

    async def watch_dials(
        self, request: agent.WatchDialsRequest, caller: Caller
    ) -> AsyncIterator[agent.WatchDialsResponse]:
        def read(session: Session, after: int | None) -> list[agent.Dial]:
            return store.dials_for(session, caller.id, after, self._chassis.world.now())

        topic = topics.of_dials(caller.id)
        async for items, position in watch(self._chassis.db, topic, request.cursor, read, net=WIDE_NET):
            yield agent.WatchDialsResponse(items=items, position=position)

    async def answer_dial(
        self, requests: AsyncIterator[agent.AnswerDialRequest], caller: Caller
    ) -> AsyncIterator[Frame]:
        first = await anext(requests, agent.AnswerDialRequest())
        line = self._switchboard.answer(first.dial_id, caller.id, requests)
        yield Frame()  # the host connects only once it knows that somebody still waits
        while True:
            following = asyncio.ensure_future(anext(line.from_caller, None))
            try:
                either: list[asyncio.Future[Any]] = [following, line.closed]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                following.cancel()
            if line.closed.done() or (frame := following.result()) is None:
                return
            yield frame
