"""Adds this machine to a fleet with an invitation."""

from __future__ import annotations

import asyncio
import socket
import ssl
import uuid
from typing import Any

import grpc

from moorage.api.instances.v1.agent_pb2 import JoinFleetRequest, JoinFleetResponse, JoinToken
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.errors import FailedPrecondition, InvalidArgument, MoorageError, Unavailable
from moorage.wire.channels import dial, with_token
from moorage.wire.messages import from_word
from moorage.wire.status import from_rpc_error
from moorage_agent.config import CONFIG_FILE, Config
from moorage_agent.installing import activation, releases, script

CONNECT_PATIENCE = 10


def join(text: str) -> tuple[str, Config]:
    """Returns the host's name in its fleet, and how its agent is set up."""
    token, folder = _decode(text), script.agent_folder()
    if (folder / CONFIG_FILE).exists():
        raise FailedPrecondition(f"This machine has an agent already. `{folder}/remove` removes it.")
    try:
        script.check_room(folder)
        name, keys = asyncio.run(_enter(token))
    except script.Problem as problem:
        raise FailedPrecondition(f"This machine cannot join. {problem}.") from None
    return name, activation.activate(folder, keys)


async def _enter(token: JoinToken) -> tuple[str, dict[str, Any]]:
    ca = ssl.DER_cert_to_PEM_cert(token.ca) if token.ca else ""
    request = JoinFleetRequest(secret=token.secret, hostname=socket.gethostname(), request_id=str(uuid.uuid4()))
    async with dial(token.address, ca) as channel:
        try:
            call = InstanceAgentServiceStub(channel).JoinFleet(request, wait_for_ready=True, timeout=CONNECT_PATIENCE)
            reply: JoinFleetResponse = await call
            await releases.download(with_token(channel, reply.agent_token), script.agent_folder())
        except grpc.RpcError as failure:
            raise _explained(from_rpc_error(failure), token) from None
    keys = {"instance": reply.instance.id, "token": reply.agent_token, "gateway": token.address, "ca": ca}
    return reply.instance.name, keys


def _explained(error: MoorageError, token: JoinToken) -> MoorageError:
    advice = "The server needs an `address` that this machine can reach"
    return Unavailable(f"Cannot reach {token.address}. {advice}.") if isinstance(error, Unavailable) else error


def _decode(text: str) -> JoinToken:
    token = from_word(JoinToken, text)
    if not (token.address and token.secret):
        raise InvalidArgument("That is not a whole invitation. Copy it again from `moorage fleet invite`.")
    return token
