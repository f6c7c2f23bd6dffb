"""What a host does for a replica of a service: its port, its probes and its beacon."""
