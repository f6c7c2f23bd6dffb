"""Passes a call on to the replica that has what it needs in memory."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

Dial = Callable[[str], grpc.aio.Channel]


class Locator(Protocol):
    async def locate(self, request: Any) -> str:
        """The address of the replica that answers this request, or a stream's first. Empty for this replica."""


async def pass_on(
    channel: grpc.aio.Channel,
    method: MethodDescriptor,
    reply_type: type[Message],
    requests: AsyncIterator[bytes],
    headers: Sequence[tuple[str, str]],
) -> AsyncGenerator[Message, None]:
    """On the wire every call is a stream both ways. Its caller is judged again there."""
    invoke: Any = channel.stream_stream(
        f"/{method.containing_service.full_name}/{method.name}", None, reply_type.FromString
    )
    call = invoke(requests, metadata=headers)
    try:
        async for reply in call:
            yield reply
    finally:
        call.cancel()


async def replayed(first: bytes | None, rest: AsyncIterator[bytes] | None) -> AsyncIterator[bytes]:
    if first is not None:
        yield first
    if rest is not None:
        with suppress(grpc.aio.UsageError, grpc.aio.AbortError):  # the caller has hung up, or the call was ended
            async for raw in rest:
                yield raw
