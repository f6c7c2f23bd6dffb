"""The agent's calls to a cluster's API, and its streams."""

from __future__ import annotations

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import aiohttp
from async_timeout import timeout

from moorage.wire.clusters import Way
from moorage.wire.pods import brief

Query = Sequence[tuple[str, str]]

CALL_TIMEOUT = 30
PING_EVERY = 20
# A link that is cut without a word looks like a quiet stream.
LONGEST_SILENCE = 300


class ClusterError(Exception):
    """`status` is zero if the cluster has not answered."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self, way: Way) -> None:
        self._settings = settings = way.configuration
        self._base = f"{settings.host}/api/v1/namespaces/{way.namespace}"
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the authorities of older clusters fail
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls if settings.verify_ssl else False),
            timeout=aiohttp.ClientTimeout(sock_connect=CALL_TIMEOUT, sock_read=LONGEST_SILENCE),
            read_bufsize=1 << 21,  # a line of a watch is a whole pod
            trust_env=True,
        )

    async def close(self) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: Any = None, query: Query = ()) -> dict[str, Any]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        options = await self._options(query, {"Content-Type": kind})
        limit, data = aiohttp.ClientTimeout(CALL_TIMEOUT), None if body is None else json.dumps(body)
        with _translated():
            async with self._session.request(method, f"{self._base}/{path}", data=data, timeout=limit, **options) as r:
                await _check(r)
                return dict(await r.json())

    @asynccontextmanager
    async def stream(self, path: str, query: Query) -> AsyncIterator[aiohttp.StreamReader]:
        with _translated():
            async with self._session.get(f"{self._base}/{path}", **await self._options(query)) as reply:
                await _check(reply)
                yield reply.content

    @asynccontextmanager
    async def socket(self, path: str, query: Query, protocol: str) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        options = await self._options(query)
        with _translated():
            async with timeout(CALL_TIMEOUT):
                socket = await self._session.ws_connect(
                    f"{self._base}/{path}", protocols=[protocol], heartbeat=PING_EVERY, **options
                )
            async with socket:
                if socket.protocol != protocol:
                    raise ClusterError("the cluster must run Kubernetes 1.30 or newer", 400)
                yield socket

    async def _options(self, query: Query, headers: dict[str, str] | None = None) -> dict[str, Any]:
        settings = self._settings
        token = await asyncio.to_thread(settings.get_api_key_with_prefix, "BearerToken")  # a plugin may renew it
        headers = {**(headers or {}), **({"Authorization": token.strip()} if token else {})}
        return {
            "params": query,
            "headers": headers,
            "proxy": settings.proxy if settings.proxy and not settings.no_proxy else None,
            "server_hostname": settings.tls_server_name,
        }


async def _check(reply: aiohttp.ClientResponse) -> None:
    if not reply.ok:
        is_status = reply.content_type == "application/json"
        raise ClusterError(
            brief((await reply.json()).get("message", "") if is_status else str(reply.reason)), reply.status
        )


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except aiohttp.WSServerHandshakeError as error:
        raise ClusterError(
            f"the cluster answers a request to enter the pod with {error.status}", error.status
        ) from None
    except (aiohttp.ClientError, asyncio.TimeoutError, ConnectionError) as error:
        raise ClusterError(f"the cluster does not answer: {brief(str(error)) or 'timed out'}") from None
