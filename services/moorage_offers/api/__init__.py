"""The offers service's gRPC handlers, one module for each proto service."""
