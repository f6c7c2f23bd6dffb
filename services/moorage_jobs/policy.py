"""The settings of the jobs service."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Policy:
    default_image: str
    default_nvcc_image: str
    default_docker_image: str
    max_upload_size: int
    log_quota: int
    start_timeout: timedelta
    sample_interval: timedelta
    keep_samples: timedelta
    keep_runs: timedelta | None = None
    keep_uploads: timedelta = timedelta(days=7)
