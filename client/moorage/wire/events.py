"""The kinds of things that events happen to."""

WHOLES = ("run", "fleet")
KINDS = (*WHOLES, "replica", "job", "instance", "order", "volume", "gateway", "backend", "token", "limit", "webhook")
