"""Samples, the Prometheus exporter and the utilization policy."""
