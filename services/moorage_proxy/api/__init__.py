"""The proxy service's gRPC handlers."""
