"""Health and reflection for the whole API."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage.api.common.v1.access_pb2 import Permission
from moorage.wire.contracts import owner_of, public_services
from moorage_chassis.rpc import standard
from moorage_chassis.service import Chassis, Service

PROBE_TIMEOUT = 1.0


def build(chassis: Chassis) -> Service:
    owners = {service.full_name: owner_of(service) for service in public_services()}

    async def is_serving(name: str) -> bool:
        health: Any = HealthStub(chassis.peer(name))
        try:
            reply = await health.Check(HealthCheckRequest(), timeout=PROBE_TIMEOUT)
        except grpc.RpcError:
            return False
        return bool(reply.status == HealthCheckResponse.SERVING)

    async def probe(service: str) -> bool:
        return all(await asyncio.gather(*map(is_serving, {owners[service]} if service else set(owners.values()))))

    health = standard.health(owners, probe, chassis.leaving)
    return Service(endpoints=[health, standard.reflect(public_services(), Permission.PERMISSION_USER)])
