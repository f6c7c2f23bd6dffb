"""The one error model: services raise these, and the SDK raises them again on the caller's side."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple


class Violation(NamedTuple):
    """One bad field of a request."""

    field: str
    message: str


class MoorageError(Exception):
    """A failure with a message meant for the user. Each subclass stands for one gRPC status code."""

    code: ClassVar[str] = "INTERNAL"

    def __init__(
        self, message: str, *, reason: str = "", violations: Sequence[Violation] = (), retry_after: float = 0
    ) -> None:
        """`retry_after` is how many seconds the server asks to be left alone for."""
        super().__init__(message)
        self.message = message
        self.reason = reason or self.code
        self.violations = tuple(violations)
        self.retry_after = retry_after


class InvalidArgument(MoorageError):
    code = "INVALID_ARGUMENT"

    @classmethod
    def of(cls, *violations: Violation) -> "InvalidArgument":
        return cls("\n".join(f"{field}: {message}" for field, message in violations), violations=violations)

    @classmethod
    def of_spec(cls, *violations: Violation) -> "InvalidArgument":
        """Their fields are named from the root of the request's `spec`."""
        return cls.of(*(Violation(f"spec.{field}" if field else "spec", text) for field, text in violations))


class Unauthenticated(MoorageError):
    code = "UNAUTHENTICATED"


class PermissionDenied(MoorageError):
    code = "PERMISSION_DENIED"


class NotFound(MoorageError):
    code = "NOT_FOUND"


class AlreadyExists(MoorageError):
    code = "ALREADY_EXISTS"


class FailedPrecondition(MoorageError):
    code = "FAILED_PRECONDITION"


class ResourceExhausted(MoorageError):
    code = "RESOURCE_EXHAUSTED"


class Unimplemented(MoorageError):
    code = "UNIMPLEMENTED"


class Unavailable(MoorageError):
    """The call may or may not have taken effect. Repeating it with the same request id is safe."""

    code = "UNAVAILABLE"
