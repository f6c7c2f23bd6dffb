"""A run on real processes under faults. `__main__` says how it is started."""
