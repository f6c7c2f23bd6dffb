"""GCP: Compute Engine and Cloud TPU, through Google's client libraries."""
