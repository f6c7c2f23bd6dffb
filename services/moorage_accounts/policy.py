from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    projects: Sequence[str] = ()
    """Made at the start, with the first admin as their admin."""
    users_create_projects: bool = True
    managers_set_secrets: bool = False
