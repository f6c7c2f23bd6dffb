"""A run's changes of status as phases with lengths."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from moorage.api.jobs.v1.runs_pb2 import StatusChange
from moorage.sdk.client import FINAL_STATUSES
from moorage.wire.times import as_datetime

# Of the whole, for each phase, so that a short one can be seen.
LEAST_SHARE = 0.012


class Phase(NamedTuple):
    change: StatusChange
    length: timedelta | None
    """None for the end."""
    left: float
    width: float
    """Both in percent."""


def phases_of(history: Sequence[StatusChange], now: datetime) -> list[Phase]:
    """Changes that keep the status are one phase, with the last one's message."""
    stretches = [list(same) for _, same in groupby(history, lambda change: change.status)]
    history = [StatusChange(time=own[0].time, status=own[0].status, message=own[-1].message) for own in stretches]
    times = [*(as_datetime(change.time) for change in history), now]
    lengths = [
        None if change.status in FINAL_STATUSES else max(timedelta(), end - start)
        for change, start, end in zip(history, times, times[1:], strict=False)
    ]
    whole = sum(filter(None, lengths), timedelta()) or timedelta(seconds=1)
    weights = [LEAST_SHARE + (length or timedelta()) / whole for length in lengths]
    scale = 100 / (sum(weights) or 1)
    return [
        Phase(change, length, round(sum(weights[:at]) * scale, 2), round(weights[at] * scale, 2))
        for at, (change, length) in enumerate(zip(history, lengths, strict=True))
    ]
