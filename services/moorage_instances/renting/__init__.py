"""Machines that are rented: what to ask for, and seeing each through to its confirmed end."""
