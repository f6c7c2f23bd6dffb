"""A simulated GCP."""
