"""Calls that ride out a restart of the server. The SDK waits only through these, which have async twins."""

import time
import uuid
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import grpc

from moorage.sdk.outages import Contact
from moorage.sdk.profile import Profile
from moorage.threads import in_thread, take
from moorage.wire.channels import CHANNEL_OPTIONS, PINNED_OPTIONS, with_token
from moorage.wire.status import from_rpc_error

T = TypeVar("T")

# For one that waits for a cloud. The server gives up after a minute.
SLOW_CALL = 65.0
# For one whose answer can be done without.
GLANCE_TIMEOUT = 3


class Connection:
    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._contact = Contact(profile.server, notify)
        self._channel = cast("grpc.Channel", open_channel(grpc, profile))
        self.channel = with_token(self._channel, profile.token)

    def close(self) -> None:
        self._channel.close()

    def call(self, attempt: Callable[[], T]) -> T:
        """`attempt` must be safe to repeat."""
        outage = self._contact.outage()
        while True:
            try:
                reply = attempt()
            except grpc.RpcError as error:
                time.sleep(outage.delay_after(error))
            else:
                outage.end()
                return reply

    def call_once(self, attempt: Callable[[], T]) -> T:
        """Sits out no outage."""
        try:
            return attempt()
        except grpc.RpcError as error:
            raise from_rpc_error(error) from None

    def pages(self, method: Any, request: Any, field: str) -> Iterator[Any]:
        while True:
            page = self.call(lambda: method(request))
            yield from getattr(page, field)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def stream(self, resume: Callable[[], Any]) -> Iterator[Any]:
        """`resume` opens the stream where it broke. Once the server has answered, this waits for it without limit."""
        outage = self._contact.outage(is_endless=True)
        while True:
            call = resume()
            try:
                for reply in _read_apart(call):
                    outage.end()
                    yield reply
                return
            except grpc.RpcError as error:
                time.sleep(outage.delay_after(error))
            finally:
                call.cancel()

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def apart(self, work: Callable[[], T]) -> T:
        """For long work on files, which the async twin takes off its event loop."""
        return work()


def new_id() -> str:
    return str(uuid.uuid4())


def _read_apart(call: Iterator[T]) -> Iterator[T]:
    """In a thread. Ctrl-C inside gRPC's own wait can leave a lock held, and every later stream would then hang."""
    asks: SimpleQueue[bool] = SimpleQueue()
    answers: SimpleQueue[T | Exception | None] = SimpleQueue()

    def read() -> None:
        while asks.get():
            try:
                answers.put(next(call, None))
            except Exception as error:
                answers.put(error)

    in_thread(read)
    asks.put(True)
    try:
        while (answer := take(answers)) is not None:
            if isinstance(answer, Exception):
                raise answer
            asks.put(True)
            yield answer
    finally:
        asks.put(False)


def open_channel(library: Any, profile: Profile) -> Any:
    """With `grpc` or `grpc.aio`."""
    if not profile.tls:
        return library.insecure_channel(profile.server, CHANNEL_OPTIONS)
    credentials = grpc.ssl_channel_credentials(profile.ca.encode() or None)
    return library.secure_channel(profile.server, credentials, PINNED_OPTIONS if profile.own_ca else CHANNEL_OPTIONS)
