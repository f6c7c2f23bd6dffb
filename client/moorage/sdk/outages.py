"""Which failures a client sits out, and for how long."""

import math
import time
from collections.abc import Callable

import grpc

from moorage.errors import Unavailable
from moorage.wire.backoff import Backoff
from moorage.wire.status import from_rpc_error

# A server that has never answered is more likely a wrong address than a restart.
FIRST_CONTACT_PATIENCE = 5.0
CALL_PATIENCE = 60.0
QUIET_FOR = 2.0


class Contact:
    """What all calls to one server know of it."""

    def __init__(self, server: str, notify: Callable[[str], None]) -> None:
        self.server = server
        self.notify = notify
        self.has_answered = False
        self.is_known_down = False  # so that many streams announce it once

    def outage(self, *, is_endless: bool = False) -> "Outage":
        return Outage(self, math.inf if is_endless else CALL_PATIENCE)


class Outage:
    """The failures of one call."""

    def __init__(self, contact: Contact, patience: float) -> None:
        self._contact = contact
        self._patience = patience
        self._backoff = Backoff()
        self._since = 0.0

    def delay_after(self, failure: grpc.RpcError) -> float:
        """Raises the failure, or says how long to wait for the next try."""
        contact, error = self._contact, from_rpc_error(failure)
        if not isinstance(error, Unavailable):
            raise error from None
        contact.has_answered |= bool(error.retry_after)
        if not self._backoff.failures:
            self._since = time.monotonic()
        waited = time.monotonic() - self._since
        if waited >= (self._patience if contact.has_answered else FIRST_CONTACT_PATIENCE):
            message = f"Cannot reach the server at {contact.server}: {error}{_advice(error)}"
            raise (error if error.retry_after else Unavailable(message, reason=error.reason)) from None
        if waited >= QUIET_FOR and not contact.is_known_down:
            contact.is_known_down = True
            cause = f" {error}" * (error.reason == "BLOBS_UNAVAILABLE")
            contact.notify(f"Waiting for the server at {contact.server}. Jobs go on without it.{cause}")
        return error.retry_after + self._backoff.next_delay()

    def end(self) -> None:
        self._contact.has_answered = True
        if self._backoff.failures:
            self._contact.is_known_down = False
        self._backoff.reset()


def _advice(error: Unavailable) -> str:
    text = str(error).lower()
    if "certificate" in text or "peer name" in text:
        return ". Set MOORAGE_CA or `login --ca` to a copy of its keys/ca.crt, and use an address in its certificate"
    if "wrong_version_number" in text:
        return ". It has no TLS, so leave out https://"
    return ". If it has TLS, start MOORAGE_SERVER with https://" if "socket closed" in text else ""
