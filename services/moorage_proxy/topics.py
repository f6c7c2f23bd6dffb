"""What can be waited for."""

SOURCES = "sources"
"""A service or a fact about access has changed."""
GATEWAYS = "gateways"
LANDSCAPE = "landscape"
"""Envoys may need new resources."""
SETTLED = "settled"
"""An Envoy has caught up, has come or gone, or has finished a replica's requests."""
DEMAND = "demand"
CERTIFICATES = "certificates"


def of_dials(instance_id: str) -> str:
    return f"dials:{instance_id}"
