"""Passes a chat to a project's models. The browser has no token, and may call no other origin."""

import asyncio
import hashlib
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from moorage_console.policy import Tls
from moorage_console.visit import POLICY, Visit, route

# Envoy ends a request that waits or idles for too long.
PATIENCE = aiohttp.ClientTimeout(total=None, sock_connect=10)


async def chat(visit: Visit) -> web.StreamResponse:
    """Only the status and the bytes come back, since a replica's headers and types are a user's."""
    policy, body = visit.request.app[POLICY], await visit.request.read()
    host, _, port = policy.gateway.rpartition(":")
    origin = f"http{'s' * bool(policy.tls)}://{host}:{int(port) + 1}"
    url = f"{origin}/proxy/models/{quote(visit.project, safe='')}/chat/completions"
    headers = {"Authorization": f"Bearer {visit.token}", "Content-Type": "application/json"}
    trust = await asyncio.to_thread(_pinned, policy.tls) if policy.tls else True
    response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
    with suppress(aiohttp.ClientError, ssl.SSLError, ConnectionError):
        async with (
            aiohttp.ClientSession(timeout=PATIENCE) as session,
            session.post(url, data=body, headers=headers, ssl=trust, allow_redirects=False) as reply,
        ):
            response.set_status(200 if reply.status == 200 else reply.status if reply.status >= 400 else 502)
            await response.prepare(visit.request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            return response
    if response.prepared and visit.request.transport:  # or a part would look like the whole
        visit.request.transport.close()
    return response if response.prepared else web.Response(status=502, text="The models' endpoint does not answer.")


def _pinned(tls: Tls) -> aiohttp.Fingerprint:
    """The certificate need not name the address at which this machine reaches Envoy."""
    leaf = x509.load_pem_x509_certificates(Path(tls.shown).read_bytes())[0]
    return aiohttp.Fingerprint(hashlib.sha256(leaf.public_bytes(Encoding.DER)).digest())


routes = [route("POST", "chat", chat)]
