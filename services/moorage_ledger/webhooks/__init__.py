"""Tells other programs of events."""
