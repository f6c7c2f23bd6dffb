"""Runs one replica of a service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from moorage.api.common.v1 import diagnostics_pb2, events_pb2
from moorage.api.common.v1.access_pb2 import Permission
from moorage_chassis.db.journal import JournalApi
from moorage_chassis.db.migrate import migrate_or_wait
from moorage_chassis.leader import RENEW_EVERY, lead
from moorage_chassis.rpc import standard
from moorage_chassis.rpc.access import Access
from moorage_chassis.rpc.calls import Dispatcher, Endpoint
from moorage_chassis.rpc.listening import listen
from moorage_chassis.rpc.load import Load
from moorage_chassis.service import Chassis, Service


@asynccontextmanager
async def host(chassis: Chassis, service: Service) -> AsyncIterator[None]:
    """Serves for the length of the block. If a background task dies, the block fails with it."""
    wiring = chassis.wiring
    try:
        if service.schema:
            await migrate_or_wait(chassis.db.dialect, service.schema, chassis.world, chassis.wiring.name)
        if service.prepare:
            await service.prepare()
        access = Access(wiring.service_key, chassis.world, chassis.peer("accounts"))
        dispatcher = Dispatcher(access, chassis.telemetry, chassis.world, Load(wiring.max_calls), chassis.sibling)

        async def is_ready(name: str) -> bool:
            return name == standard.LIVE or (access.synced.is_set() and not chassis.leaving.is_set())

        probes = standard.health([standard.LIVE], is_ready, chassis.leaving)
        endpoints = _endpoints(chassis, service, is_ready)
        async with asyncio.TaskGroup() as group:
            loops = [access.follow(dispatcher.review_streams), *(start() for start in service.background)]
            if service.schema:
                loops.append(chassis.db.dialect.listen(chassis.db.wakeups))
            tasks = [group.create_task(loop) for loop in loops]
            async with listen(wiring, dispatcher, endpoints, probes):
                leading = group.create_task(_lead(chassis, service, dispatcher))
                try:
                    yield
                finally:
                    # Another replica takes over, and callers turn to the others, while this one still answers.
                    chassis.leaving.set()
                    leading.cancel()
                    await asyncio.sleep(wiring.shutdown_delay)
                    await asyncio.wait([leading], timeout=RENEW_EVERY)  # or the group would cut its last write short
                    if wiring.shutdown_delay:  # on a busy machine a caller may not have heard yet
                        await dispatcher.lull.wait()
            for task in tasks:
                task.cancel()
    finally:
        await chassis.close()


async def _lead(chassis: Chassis, service: Service, dispatcher: Dispatcher) -> None:
    if not service.duties:
        return
    office, telemetry = chassis.office, chassis.telemetry

    def on_change() -> None:
        dispatcher.end_streams_of(office)
        telemetry.census = service.census if office.is_held else None  # or each replica would count the same things

    office.on_change = on_change
    await lead(chassis.db, chassis.wiring.replica, [office.hold, *service.duties])


def _endpoints(chassis: Chassis, service: Service, is_ready: standard.HealthProbe) -> list[Endpoint]:
    descriptors = [endpoint.descriptor for endpoint in service.endpoints]
    return [
        Endpoint.of(diagnostics_pb2, chassis.telemetry),
        *([Endpoint.of(events_pb2, JournalApi(chassis.db, chassis.wiring.name))] if service.schema else ()),
        standard.health([each.full_name for each in descriptors], is_ready, chassis.leaving),
        standard.reflect(descriptors, Permission.PERMISSION_SERVICE),
        *service.endpoints,  # last, so that a service's own health or reflection wins
    ]
