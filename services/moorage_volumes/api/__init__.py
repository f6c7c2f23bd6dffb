"""The volumes service's gRPC handlers, one module for each proto service."""
