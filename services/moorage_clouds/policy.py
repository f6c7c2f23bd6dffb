"""The settings of every service that talks to clouds."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class CloudPolicy:
    installation: str
    """The tag on all that this installation makes."""
    poll_interval: timedelta
    list_lag: timedelta
    """Until this long after something was asked for, a provider that does not know of it proves nothing."""
    sweep_interval: timedelta
