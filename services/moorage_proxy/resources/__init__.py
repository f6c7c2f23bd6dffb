"""Builds Envoy's resources. It is slow to import and to run, so it is loaded late, and each piece is cached."""
