"""Runs one replica of a service."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from moorage.api.common.v1 import diagnostics_pb2, events_pb2
from moorage.api.common.v1.access_pb2 import Permission
from moorage.errors import Unavailable
from moorage.wire.channels import MAX_REQUEST_SIZE
from moorage_chassis.db.journal import JournalApi
from moorage_chassis.db.migrate import migrate
from moorage_chassis.leader import lead
from moorage_chassis.rpc import standard
from moorage_chassis.rpc.access import Access
from moorage_chassis.rpc.calls import Dispatcher, Endpoint
from moorage_chassis.service import Chassis, Service

log = logging.getLogger(__name__)

SHUTDOWN_GRACE = 5.0
SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would share the port without a word
    ("grpc.max_receive_message_length", MAX_REQUEST_SIZE),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)


@asynccontextmanager
async def host(chassis: Chassis, service: Service) -> AsyncIterator[None]:
    """Serves for the length of the block. If a background task dies, the block fails with it."""
    try:
        if service.schema:
            migrate(chassis.db.dialect, service.schema, chassis.world)
        if service.prepare:
            await service.prepare()
        access = Access(chassis.wiring.service_key, chassis.world, chassis.peer("accounts"))
        dispatcher = Dispatcher(access, chassis.telemetry, chassis.world)
        async with asyncio.TaskGroup() as group, _listen(chassis, service, dispatcher):
            loops = [access.follow(dispatcher.review_streams), *(start() for start in service.background)]
            if service.schema:
                loops.append(chassis.db.dialect.listen(chassis.db.wakeups))
            if service.duties:
                loops.append(lead(chassis.db, chassis.wiring.replica, service.duties))
            tasks = [group.create_task(loop) for loop in loops]
            yield
            for task in tasks:
                task.cancel()
    finally:
        await chassis.close()


@asynccontextmanager
async def _listen(chassis: Chassis, service: Service, dispatcher: Dispatcher) -> AsyncIterator[None]:
    descriptors = [endpoint.descriptor for endpoint in service.endpoints]

    async def probe(name: str) -> bool:
        return dispatcher.access.synced.is_set()

    chassis.telemetry.census = service.census
    endpoints = (
        Endpoint.of(diagnostics_pb2, chassis.telemetry),
        *([Endpoint.of(events_pb2, JournalApi(chassis.db, chassis.wiring.name))] if service.schema else ()),
        standard.health(descriptors, probe),
        standard.reflect(descriptors, Permission.PERMISSION_SERVICE),
        *service.endpoints,  # last, so that a service's own health or reflection wins
    )
    handlers = {endpoint.descriptor.full_name: dispatcher.bind(endpoint) for endpoint in endpoints}
    server = grpc.aio.server(handlers=list(handlers.values()), options=SERVER_OPTIONS)
    try:
        server.add_insecure_port(chassis.wiring.listen)
    except RuntimeError:
        raise Unavailable(f"The {chassis.wiring.name} service cannot listen on {chassis.wiring.listen}.") from None
    await server.start()
    log.info("serving", extra={"service": chassis.wiring.name, "address": chassis.wiring.listen})
    try:
        yield
    finally:
        dispatcher.end_streams()
        await server.stop(SHUTDOWN_GRACE)
