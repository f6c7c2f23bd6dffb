"""Providers behind one contract, found by entry point."""
