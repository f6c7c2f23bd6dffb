"""Builds services from the settings, and runs them."""

import base64
import gc
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from moorage.config.server import SQLITE, Settings
from moorage.home import write_private
from moorage_chassis.rpc import peers
from moorage_server.authority import Authority
from moorage_server.layout import Layout
from moorage_server.network import Network

log = logging.getLogger(__name__)

# Most objects die by their reference count, and one call makes more than the default of 700.
OBJECTS_PER_COLLECTION = 10_000
TAKE_SPECS = frozenset({"instances", "volumes", "jobs", "proxy"})


def key(layout: Layout, name: str) -> str:
    """Made on first use."""
    path = layout.key_file(name)
    if not path.exists():
        with suppress(FileExistsError):  # another service was first
            write_private(path, base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(), replace=False)
    return path.read_text().strip()


def identity(layout: Layout, settings: Settings) -> peers.Identity | None:
    if not settings.mutual_tls:
        return None
    own = Authority(layout.keys).certify([peers.SERVICES_NAME], layout.run, may_call=True)
    return peers.Identity(layout.keys / "ca.crt", own)


def database_of(layout: Layout, settings: Settings) -> Path | str:
    return layout.databases if settings.database == SQLITE else settings.database


def blob_place(layout: Layout, settings: Settings) -> Path | str:
    return settings.blobs if "://" in settings.blobs else Path(settings.blobs or layout.blobs)


@asynccontextmanager
async def hosting(names: Sequence[str], layout: Layout, settings: Settings, network: Network) -> AsyncIterator[None]:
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
        own_identity = identity(layout, settings)
        dial = partial(peers.dial, identity=own_identity)
        for name in names:
            address = network.own_address(name)
            wiring = Wiring(
                name=name,
                replica=f"{socket.gethostname()} {layout.home} {address}",
                listen=network.listening(name),
                # Its own name lists only ready replicas, and none is ready until it has heard the accounts.
                peers={**network.peers, name: address} if name == "accounts" else network.peers,
                database=database_of(layout, settings),
                blobs=blob_place(layout, settings),
                service_key=key(layout, "service"),
                encryption_key=key(layout, "encryption"),
                trace_collector=settings.trace_collector,
                s3_endpoint=settings.s3_endpoint,
                scratch=layout.scratch,
                identity=own_identity,
                max_calls=settings.max_calls,
                shutdown_delay=settings.shutdown_delay,
            )
            chassis = Chassis(wiring, World(dial=dial, dial_one=partial(dial, is_one=True)), policies)
            await stack.enter_async_context(host(chassis, build(name, chassis, settings, layout, network.envoy)))
        if len(chassis.vault.key_ids) > 1:
            log.warning("a rotation of the encryption key was cut short: run `moorage rotate-key encryption` again")
        gc.freeze()  # or every full collection would stop all calls to walk what was imported
        gc.set_threshold(OBJECTS_PER_COLLECTION)
        gc.enable()
        yield
