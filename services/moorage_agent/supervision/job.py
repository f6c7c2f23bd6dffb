"""What a supervisor needs of a runtime."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple, Protocol

from moorage.units import format_duration
from moorage_agent.supervision.folder import STOPPED_BECAUSE


class StartFailure(Exception):
    """The job's commands could not be started. `reason` is the name of an `AttemptReason`."""

    def __init__(self, message: str, reason: str = "executor_error") -> None:
        super().__init__(message)
        self.reason = reason

    @classmethod
    def too_slow(cls, limit: timedelta) -> StartFailure:
        message = f"It was not ready within the server's `start_timeout` of {format_duration(limit)}"
        return cls(message, "waiting_runner_limit_exceeded")


class Exit(NamedTuple):
    code: int
    out_of_memory: bool


class Verdict(NamedTuple):
    reason: str
    """The name of an `AttemptReason`."""
    message: str


def verdict_of(end: Exit, stopped_by: bytes | None, overstayed: float | None) -> Verdict:
    """`stopped_by` is the command that stopped it, and `overstayed` the `max_duration` that did."""
    if overstayed is not None:
        limit = format_duration(timedelta(seconds=overstayed))
        return Verdict("max_duration_exceeded", f"Stopped after its `max_duration` of {limit}")
    if stopped_by is not None:
        return Verdict(*STOPPED_BECAUSE.get(stopped_by, ("unspecified", "Stopped")))
    if end.out_of_memory:
        return Verdict("out_of_memory", "Killed for running out of memory")
    return Verdict("container_exited_with_error" if end.code else "done_by_runner", f"Exited with code {end.code}")


class Job(Protocol):
    """A job that has been started."""

    def output(self) -> Iterator[bytes]:
        """Ends once its last process has ended."""

    def wait(self) -> Exit:
        """Waits for its first process."""

    def has_leftovers(self) -> bool:
        """Whether processes have outlived the first."""

    def wait_for_leftovers(self) -> None: ...

    def send(self, signal: int) -> None: ...
