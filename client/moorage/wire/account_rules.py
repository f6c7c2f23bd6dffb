"""What the names of users, projects and secrets may be."""

from __future__ import annotations

import re

from moorage.errors import InvalidArgument, Violation

FIRST_PROJECT = "main"
MAX_SECRET = 5000

# A project's name is part of host names, and a user's has no dot, so that it is never a service account's.
_PATTERNS = {
    "project": (
        r"[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?",
        "must be 1 to 50 lower-case letters, digits and `-`, with a letter or a digit at each end",
    ),
    "user": (
        r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}",
        "must be 1 to 60 letters, digits, `-` and `_`, starting with a letter or a digit",
    ),
    "secret": (r"[A-Za-z0-9_-]{1,200}", "must be 1 to 200 letters, digits, `-` and `_`"),
    "email": (r"[^@\s<>,]{1,64}@[^@\s<>,]{1,189}", "must be one address, as in `ada@example.com`"),
}


def name_problem(kind: str, name: str) -> str:
    pattern, phrase = _PATTERNS[kind]
    return "" if re.fullmatch(pattern, name) and name.isprintable() else phrase


def check_name(kind: str, name: str, field: str = "name") -> None:
    if problem := name_problem(kind, name):
        raise InvalidArgument.of(Violation(field, problem))
