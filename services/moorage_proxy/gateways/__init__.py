"""Projects' domains, and their certificates."""
