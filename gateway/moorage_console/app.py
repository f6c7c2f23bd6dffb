"""Puts the pages together, and turns failures into pages."""

import asyncio
import importlib
import logging
import pkgutil
import socket

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler

from moorage.errors import MoorageError, Unauthenticated
from moorage.units import format_bytes
from moorage.wire.channels import dial
from moorage_chassis.rpc import addresses
from moorage_console import assets, guards, pages
from moorage_console.pages import sign_in
from moorage_console.policy import Policy
from moorage_console.visit import CHANNEL, POLICY, error_page, explained, status_of

log = logging.getLogger(__name__)

MAX_BODY_SIZE = 1 << 20
SHUTDOWN_GRACE = 0.2
# Envoy drops a connection after an idle hour, and must be the one to do so.
KEEP_ALIVE = 2 * 3600
_PARTS = [importlib.import_module(f"{pages.__name__}.{each.name}") for each in pkgutil.iter_modules(pages.__path__)]
_REFUSALS = {
    404: "There is no such page.",
    413: f"That is over the limit of {format_bytes(MAX_BODY_SIZE)} for one form.",
}


async def serve(listener: socket.socket, policy: Policy) -> None:
    app = web.Application(middlewares=[_failures, guards.own_pages_only], client_max_size=MAX_BODY_SIZE)
    app.on_response_prepare.append(guards.add_headers)
    for part in (assets, *_PARTS):
        app.add_routes(part.routes)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=SHUTDOWN_GRACE, keepalive_timeout=KEEP_ALIVE
    )
    async with dial(addresses.target(policy.gateway), policy.tls.ca if policy.tls else "") as channel:
        app[POLICY], app[CHANNEL] = policy, channel
        await runner.setup()
        try:
            await web.SockSite(
                runner, listener, ssl_context=policy.identity.as_side_server() if policy.identity else None
            ).start()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (MoorageError, grpc.RpcError) as failure:
        error = explained(failure)
        if isinstance(error, Unauthenticated):
            return sign_in.ask_again(request, error)
        return await error_page(request, status_of(error), error.message)
    except web.HTTPError as refusal:
        return await error_page(request, refusal.status, _REFUSALS.get(refusal.status, f"{refusal.reason}."))
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        log.exception("a page failed", extra={"path": request.path})
        return await error_page(request, 500, "The console failed unexpectedly. The server's log has the details.")
