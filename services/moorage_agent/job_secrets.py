"""Asks the server for the secrets of an attempt that is about to start."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import grpc

from moorage.api.jobs.v1.agent_pb2 import Launch, ReadSecretsRequest
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.errors import Unavailable
from moorage.wire.backoff import Backoff
from moorage.wire.messages import copy_of
from moorage.wire.status import from_rpc_error
from moorage_agent.supervision.job import StartFailure

LONGEST_PAUSE = 5


class Secrets:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._jobs = JobAgentServiceStub(channel)

    async def complete(self, attempt_id: str, launch: Launch, say: Callable[[str], None]) -> Launch:
        """It waits for as long as the server cannot tell. The attempt's `start_timeout` is the limit."""
        backoff = Backoff(LONGEST_PAUSE)
        while launch.lacks_secrets:
            try:
                secrets = await self._jobs.ReadSecrets(ReadSecretsRequest(attempt_id=attempt_id))
            except grpc.RpcError as failure:
                if not isinstance(error := from_rpc_error(failure), Unavailable):
                    raise StartFailure(error.message.rstrip("."), "secret_error") from None
                say("Waiting for its secrets, which the server cannot read just now")
                await asyncio.sleep(backoff.next_delay())
            else:
                launch = copy_of(launch)
                launch.spec.env.update(secrets.spec.env)
                if launch.spec.HasField("registry_auth"):
                    launch.spec.registry_auth.CopyFrom(secrets.spec.registry_auth)
                launch.lacks_secrets = False
        return launch
