"""Passes a chat to a project's models. The browser has no token, and may call no other origin."""

import asyncio
import hashlib
import random
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from moorage.wire.channels import OWN_NAME
from moorage_chassis.rpc import addresses
from moorage_console.policy import Tls
from moorage_console.visit import POLICY, Visit, route

# Envoy ends a request that waits or idles for too long.
PATIENCE = aiohttp.ClientTimeout(total=None, sock_connect=10)


async def chat(visit: Visit) -> web.StreamResponse:
    """Only the status and the bytes come back, since a replica's headers and types are a user's."""
    policy, body = visit.request.app[POLICY], await visit.request.read()
    place = random.choice(addresses.places(addresses.shifted(policy.gateway, 1)))
    origin = f"http{'s' * bool(policy.tls)}://{place}"
    url = f"{origin}/proxy/models/{quote(visit.project, safe='')}/chat/completions"
    headers = {"Authorization": f"Bearer {visit.token}", "Content-Type": "application/json"}
    trust = await asyncio.to_thread(_trust, policy.tls) if policy.tls else {}
    response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
    with suppress(aiohttp.ClientError, ssl.SSLError, ConnectionError):
        async with (
            aiohttp.ClientSession(timeout=PATIENCE) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False, **trust) as reply,
        ):
            response.set_status(200 if reply.status == 200 else reply.status if reply.status >= 400 else 502)
            await response.prepare(visit.request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            return response
    if response.prepared and visit.request.transport:  # or a part would look like the whole
        visit.request.transport.close()
    return response if response.prepared else web.Response(status=502, text="The models' endpoint does not answer.")


def _trust(tls: Tls) -> dict[str, Any]:
    """The certificate need not name the address at which this machine reaches Envoy."""
    if not tls.shown:
        return {"ssl": ssl.create_default_context(cadata=tls.ca), "server_hostname": OWN_NAME}
    leaf = x509.load_pem_x509_certificates(Path(tls.shown).read_bytes())[0]
    return {"ssl": aiohttp.Fingerprint(hashlib.sha256(leaf.public_bytes(Encoding.DER)).digest())}


routes = [route("POST", "chat", chat)]
