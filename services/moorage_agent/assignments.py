"""The watch of a host's assignments, which a restored server opens only once the host has told what it has run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable

import grpc

from moorage.api.jobs.v1 import agent_pb2 as pb
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.wire.backoff import Backoff
from moorage.wire.roll_call import ROLL_CALL
from moorage.wire.status import from_rpc_error
from moorage.wire.watch import Batch, follow


def follow_assignments(
    channel: grpc.aio.Channel, answer: Callable[[], Awaitable[pb.AnswerRollCallRequest]]
) -> AsyncIterator[Batch[pb.Assignment]]:
    jobs = JobAgentServiceStub(channel)

    async def watch(cursor: str) -> AsyncIterator[pb.WatchAssignmentsResponse]:
        try:
            async for response in jobs.WatchAssignments(pb.WatchAssignmentsRequest(cursor=cursor)):
                yield response
        except grpc.RpcError as failure:
            if from_rpc_error(failure).reason != ROLL_CALL:
                raise
            await jobs.AnswerRollCall(await answer())

    return follow(watch, Backoff())
