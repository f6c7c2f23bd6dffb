"""Channels that carry a token and a deadline on every call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

import grpc

MAX_REQUEST_SIZE = 4 << 20
CALL_TIMEOUT = 30.0
# The gateway answers to this name with a certificate of its own CA, whatever its address and its other certificate.
OWN_NAME = "gateway.moorage.internal"
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Pings find a link that was cut without a word.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
    # Two channels to one target get a connection each, so that bulk data cannot delay control calls.
    ("grpc.use_local_subchannel_pool", 1),
)

PINNED_OPTIONS = (*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", OWN_NAME))

TRACE_HEADER = "traceparent"
TRACE = ContextVar("trace", default="")
"""The span that calls made here belong to. Empty outside a trace."""

ChannelT = TypeVar("ChannelT", grpc.Channel, grpc.aio.Channel)


def dial(target: str, own_ca: str = "", overrides: Mapping[str, int] | None = None) -> grpc.aio.Channel:
    """With the certificate of a server's own CA, it uses TLS and trusts nothing else."""
    options = list({**dict(PINNED_OPTIONS if own_ca else CHANNEL_OPTIONS), **(overrides or {})}.items())
    if own_ca:
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(own_ca.encode()), options)
    return grpc.aio.insecure_channel(target, options)


def with_token(channel: ChannelT, token: str | Callable[[], str], *, wait_for_ready: bool = False) -> ChannelT:
    """A view of the channel to build stubs on. A token that may be renewed is asked for at each call."""
    return cast("ChannelT", _CallDefaults(channel, token if callable(token) else lambda: token, wait_for_ready))


class _CallDefaults:
    # Call credentials need TLS, and an interceptor costs a task for each call.

    def __init__(
        self, channel: grpc.Channel | grpc.aio.Channel, token: Callable[[], str], wait_for_ready: bool
    ) -> None:
        self._channel = channel
        self._token = token
        self._wait_for_ready = wait_for_ready

    def __getattr__(self, kind: str) -> Any:
        def bind(*args: Any, **kwargs: Any) -> Any:
            call, timeout = (
                getattr(self._channel, kind)(*args, **kwargs),
                CALL_TIMEOUT if kind == "unary_unary" else None,
            )
            return partial(self._call, call, timeout=timeout, wait_for_ready=self._wait_for_ready)

        return bind

    def _call(self, call: Any, *request: Any, **options: Any) -> Any:
        authorization, trace = ("authorization", f"Bearer {self._token()}"), TRACE.get()
        metadata = (authorization, (TRACE_HEADER, trace)) if trace else (authorization,)
        return call(*request, **{"metadata": metadata, **options})
