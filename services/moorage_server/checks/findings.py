"""What a check says."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from moorage.errors import MoorageError
from moorage.units import format_duration

EXPIRY_WARNING = timedelta(days=14)


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


class Finding(NamedTuple):
    level: Level
    message: str
    advice: str = ""


Report = Iterator[tuple[str, Finding]]
"""Each finding after the name of its check."""


def ok(message: str) -> Finding:
    return Finding(Level.OK, message)


def warning(message: str, advice: str) -> Finding:
    return Finding(Level.WARNING, message, advice)


def problem(message: str, advice: str) -> Finding:
    return Finding(Level.PROBLEM, message, advice)


def run(name: str, check: Callable[[], Iterable[Finding]], advice: str, all_well: str = "") -> Report:
    """A check that fails is a finding too, with `advice`, and the others go on. One that is silent says `all_well`."""
    findings: list[Finding] = []
    try:
        findings.extend(check())
    except MoorageError as error:
        findings.append(problem(str(error), advice))
    except OSError as error:
        findings.append(problem(f"{error.strerror or error}{f': {error.filename}' * bool(error.filename)}.", advice))
    return ((name, finding) for finding in findings or [ok(all_well)] * bool(all_well))


def expiry(what: str, time: datetime, advice: str) -> Finding:
    if (left := time - datetime.now(UTC)) <= timedelta():
        return problem(f"{what} expired on {time:%Y-%m-%d}.", advice)
    if left < EXPIRY_WARNING:
        return warning(f"{what} expires in {format_duration(left)}.", advice)
    return ok(f"{what} is valid until {time:%Y-%m-%d}.")
