"""The kinds of things that events happen to."""

WHOLES = ("run", "fleet")
OF_ACCOUNTS = ("user", "project", "member", "token", "secret", "key")
KINDS = (
    *WHOLES,
    "replica",
    "job",
    "instance",
    "order",
    "volume",
    "gateway",
    "backend",
    "limit",
    "webhook",
    *OF_ACCOUNTS,
)
