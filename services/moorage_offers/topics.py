"""What can be waited for."""

CHANGED = "changed"
PRICES_DUE = "due"
BACKENDS = "backends"
