"""Decides when a message that was not delivered is tried again."""

from datetime import timedelta
from typing import NamedTuple

# In seconds. They add up to about a day.
PAUSES = (1, 5, 30, 120, 600, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 8 * 3600)
LONGEST_REST = timedelta(hours=1)


class Outcome(NamedTuple):
    delivered: bool
    message: str
    rest: timedelta = timedelta()
    """For how long the receiver wants no message at all."""


def outcome_of(status: int, retry_after: str) -> Outcome:
    if 200 <= status < 300:
        return Outcome(True, f"It answered {status}")
    if 300 <= status < 400:
        return Outcome(False, f"It answered {status}, and redirects are not followed")
    seconds = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 10 else 0
    return Outcome(False, f"It answered {status}", min(timedelta(seconds=seconds), LONGEST_REST))


def pause_after(failures: int) -> timedelta | None:
    """None once it is given up."""
    return timedelta(seconds=PAUSES[failures - 1]) if failures <= len(PAUSES) else None
