"""An AWS for tests. `cloud.py` is the way in."""
