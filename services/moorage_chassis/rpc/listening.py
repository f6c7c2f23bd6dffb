"""A replica's gRPC servers."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import grpc

from moorage.errors import Unavailable
from moorage.wire.channels import MAX_REQUEST_SIZE
from moorage_chassis.rpc import addresses
from moorage_chassis.rpc.calls import Dispatcher, Endpoint
from moorage_chassis.rpc.peers import PING_SECONDS, Identity
from moorage_chassis.service import Wiring

log = logging.getLogger(__name__)

# For calls under way. Where there is one replica, callers wait for its return.
GRACE_ALONE, GRACE_AMONG_OTHERS = 5.0, 20.0
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would share the port without a word
    ("grpc.max_receive_message_length", MAX_REQUEST_SIZE),
    ("grpc.http2.min_ping_interval_without_data_ms", PING_SECONDS * 1000 // 2),
    ("grpc.keepalive_permit_without_calls", 1),
)
_NETWORK_OPTIONS = (
    # A caller looks a name up again only when a connection ends, and so finds new replicas. Open streams go on.
    ("grpc.max_connection_age_ms", 120_000),
    # The streams of a caller that has vanished must end, or its Envoy would seem to be there.
    ("grpc.keepalive_time_ms", 2 * PING_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", 2 * PING_SECONDS * 1000),
    ("grpc.http2.max_pings_without_data", 0),
)


@asynccontextmanager
async def listen(
    wiring: Wiring, dispatcher: Dispatcher, endpoints: Sequence[Endpoint], probes: Endpoint
) -> AsyncIterator[None]:
    address, is_alone = wiring.listen, addresses.is_socket(wiring.listen)
    async with AsyncExitStack() as stack:
        if not is_alone:
            for_probes = await _start(dispatcher, [probes], addresses.shifted(address, addresses.PROBE_PORT), None)
            stack.push_async_callback(for_probes.stop, None)
        server = await _start(dispatcher, endpoints, address, wiring.identity)
        stack.push_async_callback(server.stop, GRACE_ALONE if is_alone else GRACE_AMONG_OTHERS)
        stack.callback(dispatcher.end_streams)
        log.info("serving", extra={"service": wiring.name, "address": address})
        yield


async def _start(
    dispatcher: Dispatcher, endpoints: Sequence[Endpoint], address: str, identity: Identity | None
) -> grpc.aio.Server:
    handlers = {endpoint.descriptor.full_name: dispatcher.bind(endpoint) for endpoint in endpoints}
    options = _OPTIONS if addresses.is_socket(address) else (*_OPTIONS, *_NETWORK_OPTIONS)
    server = grpc.aio.server(handlers=list(handlers.values()), options=options)
    try:
        if identity:
            server.add_secure_port(address, identity.as_server())
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"Cannot listen on {address}: it is taken, or no address of this machine.") from None
    await server.start()
    return server
