"""Calls that ride out a restart of the server."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

import grpc

from moorage.errors import Unavailable
from moorage.sdk.profile import Profile
from moorage.threads import in_thread, take
from moorage.wire.backoff import Backoff
from moorage.wire.channels import CHANNEL_OPTIONS, PINNED_OPTIONS, with_token
from moorage.wire.status import from_rpc_error

T = TypeVar("T")

# A server that has never answered is more likely a wrong address than a restart.
FIRST_CONTACT_PATIENCE = 5.0
CALL_PATIENCE = 60.0
QUIET_FOR = 2.0
# For one that waits for a cloud. The server gives up after a minute.
SLOW_CALL = 65.0


class Connection:
    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._server = profile.server
        self._notify = notify
        self._channel = _channel_to(profile)
        self.channel = with_token(self._channel, profile.token)
        self._has_answered = False
        self._outage_is_known = threading.Event()  # so that many streams announce it once

    def close(self) -> None:
        self._channel.close()

    def call(self, attempt: Callable[[], T]) -> T:
        """`attempt` must be safe to repeat."""
        outage = _Outage(self._server, self._notify, self._outage_is_known)
        while True:
            try:
                reply = attempt()
            except grpc.RpcError as error:
                outage.endure(error, CALL_PATIENCE if self._has_answered else FIRST_CONTACT_PATIENCE)
            else:
                self._has_answered = True
                outage.end()
                return reply

    def pages(self, method: Any, request: Any, field: str) -> Iterator[Any]:
        while True:
            page = self.call(lambda: method(request))
            yield from getattr(page, field)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def stream(self, resume: Callable[[], Any]) -> Iterator[Any]:
        """`resume` opens the stream where it broke. Once the server has answered, this waits for it without limit."""
        outage = _Outage(self._server, self._notify, self._outage_is_known)
        while True:
            call = resume()
            try:
                for reply in _read_apart(call):
                    self._has_answered = True
                    outage.end()
                    yield reply
                return
            except grpc.RpcError as error:
                outage.endure(error, float("inf") if self._has_answered else FIRST_CONTACT_PATIENCE)
            finally:
                call.cancel()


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


def _channel_to(profile: Profile) -> grpc.Channel:
    if not profile.tls:
        return grpc.insecure_channel(profile.server, CHANNEL_OPTIONS)
    credentials = grpc.ssl_channel_credentials(profile.ca.encode() or None)
    return grpc.secure_channel(profile.server, credentials, PINNED_OPTIONS if profile.own_ca else CHANNEL_OPTIONS)


def _advice(error: Unavailable) -> str:
    text = str(error).lower()
    if "certificate" in text or "peer name" in text:
        return ". Set MOORAGE_CA or `login --ca` to a copy of its keys/ca.crt, and use an address in its certificate"
    if "wrong_version_number" in text:
        return ". It has no TLS, so leave out https://"
    return ". If it has TLS, start MOORAGE_SERVER with https://" if "socket closed" in text else ""


class _Outage:
    def __init__(self, server: str, notify: Callable[[str], None], announced: threading.Event) -> None:
        self._server = server
        self._notify = notify
        self._backoff = Backoff()
        self._since = 0.0
        self._announced = announced

    def endure(self, failure: grpc.RpcError, patience: float) -> None:
        """Raises the failure, or waits until the next try."""
        error = from_rpc_error(failure)
        if not isinstance(error, Unavailable):
            raise error from None
        if not self._backoff.failures:
            self._since = time.monotonic()
        waited = time.monotonic() - self._since
        if waited >= patience:
            message = f"Cannot reach the server at {self._server}: {error}{_advice(error)}"
            raise Unavailable(message, reason=error.reason) from None
        if waited >= QUIET_FOR and not self._announced.is_set():
            self._announced.set()
            self._notify(f"Waiting for the server at {self._server}. Jobs go on without it.")
        time.sleep(self._backoff.next_delay())

    def end(self) -> None:
        if self._backoff.failures:
            self._announced.clear()
        self._backoff.reset()
