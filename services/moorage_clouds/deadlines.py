"""How long a machine may take from its request to its agent's first report."""

from datetime import timedelta
from fnmatch import fnmatchcase

# The first row that matches the backend and the type of machine counts.
MINUTES = (
    ("aws", "*.metal*", 25),
    ("aws", "p[456]*", 20),
    ("gcp", "a[34]-*", 20),
    ("gcp", "m[14]-*", 20),
    ("gcp", "v[0-9]*", 20),
    ("*", "*", 10),
)


def provisioning_deadline(backend: str, instance_type: str) -> timedelta:
    return next(
        timedelta(minutes=minutes)
        for backends, types, minutes in MINUTES
        if fnmatchcase(backend, backends) and fnmatchcase(instance_type.lower(), types)
    )
