"""Builds services from the settings, and runs them."""

import base64
import gc
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from moorage.config.server import SQLITE, Settings
from moorage.home import write_private
from moorage_server.layout import SERVICES, Layout, socket_of

log = logging.getLogger(__name__)

TARGETS = {name: f"unix:{socket_of(name)}" for name in SERVICES}
# Most objects die by their reference count, and one call makes more than the default of 700.
OBJECTS_PER_COLLECTION = 10_000
TAKE_SPECS = frozenset({"instances", "volumes", "jobs", "proxy"})


def key(layout: Layout, name: str) -> str:
    """Made on first use."""
    path = layout.keys / f"{name}.key"
    if not path.exists():
        with suppress(FileExistsError):  # another service was first
            write_private(path, base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(), replace=False)
    return path.read_text().strip()


def blob_place(layout: Layout, settings: Settings) -> Path | str:
    return settings.blobs if "://" in settings.blobs else Path(settings.blobs or layout.blobs)


@asynccontextmanager
async def hosting(
    names: Sequence[str], layout: Layout, settings: Settings, peers: Mapping[str, str] = TARGETS, listen: str = ""
) -> AsyncIterator[None]:
    gc.disable()  # loading makes little garbage, and looking for it would slow the start
    # Imported here, since a supervisor of split services needs none of this.
    from moorage_chassis.host import host
    from moorage_chassis.policies.vetting import Policies
    from moorage_chassis.service import Chassis, Wiring
    from moorage_chassis.world import World
    from moorage_server.builders import build

    async with AsyncExitStack() as stack:
        plugins = () if TAKE_SPECS.isdisjoint(names) else settings.plugins
        policies = await stack.enter_async_context(Policies(plugins, settings.plugin_timeout).running())
        for name in names:
            address = listen or peers[name]
            wiring = Wiring(
                name=name,
                replica=f"{socket.gethostname()} {layout.home} {address}",
                listen=address,
                peers=peers,
                database=layout.databases if settings.database == SQLITE else settings.database,
                blobs=blob_place(layout, settings),
                service_key=key(layout, "service"),
                encryption_key=key(layout, "encryption"),
                trace_collector=settings.trace_collector,
                s3_endpoint=settings.s3_endpoint,
                scratch=layout.scratch,
            )
            chassis = Chassis(wiring, World(), policies)
            await stack.enter_async_context(host(chassis, build(name, chassis, settings, layout)))
        if len(chassis.vault.key_ids) > 1:
            log.warning("a rotation of the encryption key was cut short: run `moorage rotate-key encryption` again")
        gc.freeze()  # or every full collection would stop all calls to walk what was imported
        gc.set_threshold(OBJECTS_PER_COLLECTION)
        gc.enable()
        yield
