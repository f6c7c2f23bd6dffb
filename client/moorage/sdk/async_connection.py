"""The async twin of `connection`."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import grpc

from moorage.sdk.connection import open_channel
from moorage.sdk.outages import Contact
from moorage.sdk.profile import Profile
from moorage.wire.channels import with_token
from moorage.wire.status import from_rpc_error

Reply = TypeVar("Reply")


class AsyncConnection:
    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._contact = Contact(profile.server, notify)
        self._channel = _LateChannel(profile)
        self.channel = with_token(cast("grpc.aio.Channel", self._channel), profile.token)

    async def close(self) -> None:
        await self._channel.close()

    async def call(self, attempt: Callable[[], Awaitable[Reply]]) -> Reply:
        outage = self._contact.outage()
        while True:
            try:
                with self._noticing_close():
                    reply = await attempt()
            except grpc.RpcError as error:
                await asyncio.sleep(outage.delay_after(error))
            else:
                outage.end()
                return reply

    async def call_once(self, attempt: Callable[[], Awaitable[Reply]]) -> Reply:
        try:
            with self._noticing_close():
                return await attempt()
        except grpc.RpcError as error:
            raise from_rpc_error(error) from None

    async def pages(self, method: Any, request: Any, field: str) -> AsyncGenerator[Any, None]:
        while True:
            page: Any = await self.call(lambda: method(request))
            for item in getattr(page, field):
                yield item
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def stream(self, resume: Callable[[], Any]) -> AsyncGenerator[Any, None]:
        outage = self._contact.outage(is_endless=True)
        while True:
            call = resume()
            try:
                with self._noticing_close():
                    async for reply in call:
                        outage.end()
                        yield reply
                return
            except grpc.RpcError as error:
                await asyncio.sleep(outage.delay_after(error))
            finally:
                call.cancel()

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def apart(self, work: Callable[[], Reply]) -> Reply:
        thread = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(thread)
        finally:
            # A thread cannot be cancelled, and the caller is about to remove the files that it works on.
            await asyncio.gather(thread, return_exceptions=True)

    @contextmanager
    def _noticing_close(self) -> Iterator[None]:
        """gRPC ends the calls of a closed channel as if their tasks had been cancelled, which would be silent."""
        try:
            yield
        except asyncio.CancelledError:
            if not is_cancelling():
                self._channel.refuse_if_closed()
            raise


def is_cancelling() -> bool:
    """Whether this task was cancelled, and not merely a call that it awaits."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


class _LateChannel:
    """A channel belongs to one event loop, and a client may be made before there is any."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._channels: dict[asyncio.AbstractEventLoop, grpc.aio.Channel] = {}
        self._is_closed = False

    def __getattr__(self, kind: str) -> Any:
        """`unary_unary` and its like, which stubs call when they are made."""
        return lambda path, **codecs: partial(self._call, kind, path, codecs)

    def _call(self, kind: str, path: str, codecs: dict[str, Any], *request: Any, **options: Any) -> Any:
        return getattr(self._open(), kind)(path, **codecs)(*request, **options)

    async def close(self) -> None:
        self._is_closed = True
        if channel := self._channels.pop(asyncio.get_running_loop(), None):
            await channel.close()

    def refuse_if_closed(self) -> None:
        if self._is_closed:
            raise ValueError("The client is closed.") from None

    def _open(self) -> grpc.aio.Channel:
        self.refuse_if_closed()
        if (loop := asyncio.get_running_loop()) not in self._channels:
            self._channels = {other: channel for other, channel in self._channels.items() if not other.is_closed()}
            self._channels[loop] = open_channel(grpc.aio, self._profile)
        return self._channels[loop]
