"""The real services on virtual time, under faults that a seed chooses. See `python -m tests.simulation --help`."""
