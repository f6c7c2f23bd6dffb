"""What a restored server and its agents agree on."""

ROLL_CALL = "ROLL_CALL"
"""The reason with which it refuses a host that has not told what it has run."""
MAX_TRACES = 20_000
HOLDER = "the restore"
"""Holds the runs that may have run since the backup. No user has such a name, so only an admin can release them."""
