"""Errors to and from gRPC statuses with `ErrorInfo`, `BadRequest` and `RetryInfo` details."""

from __future__ import annotations

import math
from datetime import timedelta
from typing import cast

import grpc
from google.rpc import error_details_pb2, status_pb2

from moorage.errors import MoorageError, Unavailable, Violation

DOMAIN = "moorage"
DETAILS_KEY = "grpc-status-details-bin"
# A status travels in headers, which clients limit to about 8 KiB.
MAX_MESSAGE_BYTES = 1200
MAX_VIOLATION_BYTES = 3000

# Without our details, these codes mean that the connection broke, whatever they are called.
_BROKEN_CONNECTION = {"UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN"}


def to_status(error: MoorageError) -> status_pb2.Status:
    status = status_pb2.Status(code=grpc.StatusCode[error.code].value[0], message=_clip(error.message))
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN))
    bad_request = error_details_pb2.BadRequest()
    for field, message in error.violations:
        if bad_request.ByteSize() > MAX_VIOLATION_BYTES - MAX_MESSAGE_BYTES:
            break
        bad_request.field_violations.add(field=field[:100], description=_clip(message))
    if bad_request.field_violations:
        status.details.add().Pack(bad_request)
    if error.retry_after:
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=timedelta(seconds=error.retry_after)))
    return status


def trailers_of(status: status_pb2.Status, error: MoorageError) -> tuple[tuple[str, str | bytes], ...]:
    """Callers of the JSON routes get the second as a header."""
    details = DETAILS_KEY, status.SerializeToString()
    return (details, ("retry-after", str(math.ceil(error.retry_after)))) if error.retry_after else (details,)


def from_rpc_error(error: grpc.RpcError) -> MoorageError:
    call = cast("grpc.Call", error)
    code, message = call.code().name, call.details() or call.code().name
    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    for key, value in cast("tuple[tuple[str, bytes], ...]", call.trailing_metadata() or ()):
        if key == DETAILS_KEY:
            for detail in status_pb2.Status.FromString(value).details:
                for known in (info, bad_request, retry):
                    detail.Unpack(known)  # which leaves one of another type alone
    if info.domain != DOMAIN and code in _BROKEN_CONNECTION:
        return Unavailable(message)
    kind = next((kind for kind in MoorageError.__subclasses__() if kind.code == code), MoorageError)
    violations = [Violation(item.field, item.description) for item in bad_request.field_violations]
    return kind(
        message, reason=info.reason, violations=violations, retry_after=retry.retry_delay.ToMilliseconds() / 1000
    )


def _clip(text: str) -> str:
    data = text.encode()
    return text if len(data) <= MAX_MESSAGE_BYTES else data[: MAX_MESSAGE_BYTES - 3].decode(errors="ignore") + "..."
