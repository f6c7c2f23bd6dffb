"""Builds services from the settings, and runs them."""

import base64
import gc
import secrets
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from moorage.config.server import SQLITE, Settings
from moorage.home import write_private
from moorage_server.layout import SERVICES, Layout, socket_of

TARGETS = {name: f"unix:{socket_of(name)}" for name in SERVICES}


def key(layout: Layout, name: str) -> str:
    """Made on first use."""
    path = layout.keys / f"{name}.key"
    if not path.exists():
        with suppress(FileExistsError):  # another service was first
            write_private(path, base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(), replace=False)
    return path.read_text().strip()


@asynccontextmanager
async def hosting(
    names: Sequence[str], layout: Layout, settings: Settings, peers: Mapping[str, str] = TARGETS, listen: str = ""
) -> AsyncIterator[None]:
    gc.disable()  # loading makes little garbage, and looking for it would slow the start
    # Imported here, since a supervisor of split services needs none of this.
    from moorage_chassis.host import host
    from moorage_chassis.service import Chassis, Wiring
    from moorage_chassis.world import World
    from moorage_server.builders import build

    async with AsyncExitStack() as stack:
        for name in names:
            address = listen or peers[name]
            wiring = Wiring(
                name=name,
                replica=f"{socket.gethostname()} {layout.home} {address}",
                listen=address,
                peers=peers,
                database=layout.databases if settings.database == SQLITE else settings.database,
                blobs=layout.blobs,
                service_key=key(layout, "service"),
                encryption_key=key(layout, "encryption"),
                trace_collector=settings.trace_collector,
            )
            chassis = Chassis(wiring, World())
            await stack.enter_async_context(host(chassis, build(name, chassis, settings, layout)))
        gc.freeze()  # or every full collection would stop all calls to walk what was imported
        gc.enable()
        yield
