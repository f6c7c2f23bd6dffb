"""The settings of the metrics service."""

from dataclasses import dataclass
from datetime import timedelta

SUMMARIES_PER_SPAN = 12


@dataclass(frozen=True)
class Policy:
    sample_interval: timedelta
    keep_samples: timedelta
    keep_summaries: timedelta

    @property
    def max_gap(self) -> timedelta:
        """Of the time between samples that are further apart, nothing is known."""
        return max(self.sample_interval * 3, timedelta(seconds=2))

    @property
    def summary_step(self) -> timedelta:
        return self.keep_samples / SUMMARIES_PER_SPAN
