"""The server process: it hosts or supervises the services, and keeps Envoy and the local agent running."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage.api.accounts.v1.internal_pb2 import IssueAdminTokenRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.instances.v1.fleets_pb2 import GetInstanceRequest
from moorage.api.instances.v1.fleets_pb2_grpc import FleetServiceStub
from moorage.api.instances.v1.internal_pb2 import EnsureLocalInstanceRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.config.server import Settings
from moorage.errors import Unavailable
from moorage.sdk.profile import Profile
from moorage.wire.account_rules import FIRST_PROJECT
from moorage.wire.channels import dial, with_token
from moorage.wire.times import as_datetime
from moorage_server import envoy_config, pid_files, wiring
from moorage_server.authority import Authority
from moorage_server.children import Child
from moorage_server.exposure import Exposure, check_port
from moorage_server.layout import SERVICES, Layout
from moorage_server.network import SOCKETS, Network
from moorage_server.pid_files import PidFile

START_TIMEOUT = 120
POLL = 0.03


class Supervisor:
    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout = layout
        self._settings = settings
        self._exposure = Exposure(settings)
        self._address = self._exposure.own_address
        self._ca = Authority(layout.keys).certificate if self._exposure.tls else ""
        self._children: list[Child] = []

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Runs until it is cancelled. Envoy and the agent then go on."""
        async with AsyncExitStack() as stack:
            self._start_envoy()  # first, since it gets ready while the services load
            await self._start_services(stack)
            try:
                async with asyncio.timeout(START_TIMEOUT):
                    await self._finish_starting()
            except TimeoutError:
                raise Unavailable(f"The server was not ready in {START_TIMEOUT} s. See {self._layout.logs}.") from None
            self._layout.ready.touch()
            on_ready()
            await asyncio.gather(*(child.keep_running() for child in self._children))

    def _start_envoy(self) -> None:
        host, port = self._settings.host, self._settings.port
        envoy = Child(
            self._layout, "envoy", "moorage_gateway", envoy_config.of(self._layout, self._settings, Network())
        )
        if not envoy.is_current():
            pid_files.stop([PidFile(self._layout.pid_file("envoy"))])
            for each in (port, port + 1):
                check_port(host, each, "Try `moorage up --port N`, which takes N and N+1")
        self._start(envoy)

    async def _start_services(self, stack: AsyncExitStack) -> None:
        processes = [PidFile(self._layout.pid_file(name)) for name in SERVICES]
        if not self._settings.split:
            pid_files.stop(processes)
            await stack.enter_async_context(wiring.hosting(SERVICES, self._layout, self._settings, Network()))
            return
        stack.callback(pid_files.stop, processes)
        for name in SERVICES:
            config = {"service": name, "settings": self._settings.model_dump(mode="json", exclude_unset=True)}
            self._start(Child(self._layout, name, "moorage_server", config))

    async def _finish_starting(self) -> None:
        async with self._dial(self._address, self._ca) as gateway:
            health: Any = HealthStub(gateway)

            async def is_serving() -> bool:
                return bool((await health.Check(HealthCheckRequest(), timeout=5)).status == HealthCheckResponse.SERVING)

            await self._until(is_serving)
            service_key = wiring.key(self._layout, "service")
            async with self._dial(SOCKETS["accounts"]) as channel:
                accounts = AccountsInternalServiceStub(with_token(channel, service_key))
                token = (await accounts.IssueAdminToken(IssueAdminTokenRequest())).value
            await self._start_agent(FleetServiceStub(with_token(gateway, token)), service_key)
        Profile(self._address, token, tls=bool(self._ca), ca=self._ca, own_ca=bool(self._ca)).save(self._layout.home)

    async def _start_agent(self, fleets: Any, service_key: str) -> None:
        blocks, off = self._settings.local_blocks, not self._exposure.runs_jobs
        request = EnsureLocalInstanceRequest(
            project=FIRST_PROJECT, blocks=blocks, off=off, price=self._settings.local_price
        )
        async with self._dial(SOCKETS["instances"]) as channel:
            local = await InstancesInternalServiceStub(with_token(channel, service_key)).EnsureLocalInstance(request)
        if not local.HasField("instance"):
            pid_files.stop([PidFile(self._layout.pid_file("agent"))])
            return
        config = {
            "gateway": self._address,
            "ca": self._ca,
            "token": local.agent_token,
            "state": str(self._layout.hosts / local.instance.id[:8]),
            "docker_host": self._settings.docker_host,
        }
        agent, now = Child(self._layout, "agent", "moorage_agent", config), datetime.now(UTC)
        adopted = agent.is_current() and local.instance.HasField("hardware")
        self._start(agent)

        async def has_reported() -> bool:
            instance = await fleets.GetInstance(GetInstanceRequest(project=FIRST_PROJECT, name=local.instance.id))
            return as_datetime(instance.seen_time) > now

        if not (adopted or off):
            await self._until(has_reported)

    def _start(self, child: Child) -> None:
        child.start()
        self._children.append(child)

    async def _until(self, condition: Callable[[], Awaitable[bool]]) -> None:
        while True:
            for child in self._children:
                child.check()
            with suppress(grpc.RpcError):
                if await condition():
                    return
            await asyncio.sleep(POLL)

    @staticmethod
    def _dial(target: str, ca: str = "") -> grpc.aio.Channel:
        """Reconnects eagerly, since its peer is only just starting."""
        return dial(target, ca, {"grpc.max_reconnect_backoff_ms": 100})
