"""What each user holds, and has held of late."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

HALF_LIFE = timedelta(days=1)
# Without it, the first of several equal users would get every GPU that is free at one moment.
HOURS_PER_HELD_GPU = 1.0
NEGLIGIBLE_HOURS = 0.01

Scope = tuple[str, str]
"""A project and a user. An empty user stands for the whole project."""


class Load(NamedTuple):
    gpus: int = 0
    price: float = 0
    """Dollars an hour."""

    def plus(self, other: "Load", times: int = 1) -> "Load":
        return Load(self.gpus + times * other.gpus, round(self.price + times * other.price, 9))


class Use(NamedTuple):
    held: Load
    gpu_hours: float
    as_of: datetime

    def hours_at(self, now: datetime) -> float:
        """Each moment's GPU time counts half as much with every half-life since."""
        kept = math.pow(0.5, max(0, (now - self.as_of) / HALF_LIFE))
        return self.gpu_hours * kept + self.held.gpus * (1 - kept) * (HALF_LIFE / timedelta(hours=1)) / math.log(2)

    def after(self, change: Load, now: datetime) -> "Use":
        return Use(self.held.plus(change), self.hours_at(now), now)

    def share_at(self, now: datetime) -> float:
        """The user with the lowest goes first."""
        share = self.hours_at(now) + self.held.gpus * HOURS_PER_HELD_GPU
        return share if share >= NEGLIGIBLE_HOURS else 0
