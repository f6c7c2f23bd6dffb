"""Moorage's Python SDK. Start with `Client`, or with `AsyncClient` under asyncio."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from moorage.sdk.aio.client import AsyncClient
    from moorage.sdk.client import Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, since supervisors and `moorage --help` import this package and need no gRPC.
    if name == "Client":
        from moorage.sdk.client import Client

        return Client
    if name == "AsyncClient":
        from moorage.sdk.aio.client import AsyncClient

        return AsyncClient
    raise AttributeError(f"module 'moorage' has no attribute {name!r}")
