"""Traffic to users' jobs: requests to services, and tunnels."""
