"""The ledger's gRPC handlers."""
