"""gRPC's standard health and reflection services."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection, reflection_pb2

from moorage.api.common.v1.access_pb2 import Permission
from moorage.errors import NotFound
from moorage.wire.contracts import with_imports
from moorage_chassis.rpc.calls import OPEN_TO_ALL, Endpoint
from moorage_chassis.rpc.peers import ACCEPTING

HEALTH: Any = health_pb2.DESCRIPTOR.services_by_name["Health"]
REFLECTION: Any = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
HEALTH_POLL = 1.0
LIVE = "live"

HealthProbe = Callable[[str], Awaitable[bool]]
"""Whether the named gRPC service works. The empty name stands for all."""


def health(names: Iterable[str], probe: HealthProbe, leaving: asyncio.Event) -> Endpoint:
    return Endpoint(HEALTH, _Health(["", *names], probe, leaving), OPEN_TO_ALL)


def reflect(services: Sequence[ServiceDescriptor], permission: Permission.ValueType) -> Endpoint:
    """Describes these services, and nothing else that the process has loaded."""
    return Endpoint(REFLECTION, _Reflection([*services, HEALTH, REFLECTION]), permission)


class _Health:
    def __init__(self, names: Sequence[str], probe: HealthProbe, leaving: asyncio.Event) -> None:
        self._leaving = leaving
        self._names = names
        self._probe = probe

    async def check(self, request: HealthCheckRequest, caller: None) -> HealthCheckResponse:
        response = await self._status(request.service)
        if response.status == HealthCheckResponse.SERVICE_UNKNOWN:
            raise NotFound(f"There is no service `{request.service}`.")
        return response

    async def watch(self, request: HealthCheckRequest, caller: None) -> AsyncIterator[HealthCheckResponse]:
        last = None
        while True:
            if (response := await self._status(request.service)) != last:
                yield (last := response)
            if request.service == ACCEPTING and response.status == HealthCheckResponse.SERVING:
                await self._leaving.wait()
            else:
                await asyncio.sleep(HEALTH_POLL)

    async def list(self, request: object, caller: None) -> Message:
        statuses = await asyncio.gather(*map(self._status, self._names))
        response: Callable[..., Message] = GetMessageClass(HEALTH.methods_by_name["List"].output_type)
        return response(statuses=dict(zip(self._names, statuses, strict=True)))

    async def _status(self, service: str) -> HealthCheckResponse:
        if service == ACCEPTING:
            return HealthCheckResponse(status="NOT_SERVING" if self._leaving.is_set() else "SERVING")
        if service not in self._names:
            return HealthCheckResponse(status=HealthCheckResponse.SERVICE_UNKNOWN)
        return HealthCheckResponse(status="SERVING" if await self._probe(service) else "NOT_SERVING")


class _Reflection:
    def __init__(self, services: Sequence[ServiceDescriptor]) -> None:
        pool = DescriptorPool()
        for file in with_imports(service.file for service in services):
            pool.Add(file)
        self._servicer: Any = reflection.aio.ReflectionServicer([service.full_name for service in services], pool)

    def server_reflection_info(self, requests: AsyncIterator[Any], caller: object) -> Any:
        return self._servicer.ServerReflectionInfo(requests, None)
