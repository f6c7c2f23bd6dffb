"""Sweeps, and runs that depend on others."""
