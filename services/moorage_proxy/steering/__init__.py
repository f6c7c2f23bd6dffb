"""Keeps every Envoy in line with the services, and learns from each what it has done."""
