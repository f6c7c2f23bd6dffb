"""Tells the server about the host, and acts on its answer: upgrades, new variables, and the end of membership."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import grpc

from moorage.api.instances.v1.agent_pb2 import HeartbeatRequest, HeartbeatResponse
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.api.instances.v1.fleets_pb2 import Hardware, Setup
from moorage.api.jobs.v1.agent_pb2 import Goal
from moorage.wire.backoff import Backoff
from moorage.wire.bounds import DELIVERY_PATIENCE
from moorage.wire.status import from_rpc_error
from moorage_agent.attempt import Attempt
from moorage_agent.config import Config
from moorage_agent.credential import Credential
from moorage_agent.host import Host
from moorage_agent.installing import releases, uninstall
from moorage_agent.installing.keeper import RESTART, RETIRED
from moorage_agent.installing.script import Problem
from moorage_agent.waiting import wait_at_most

log = logging.getLogger(__name__)

RETRY_UPGRADE_AFTER = 300
FAREWELL_PATIENCE = 20


class Heartbeat:
    def __init__(
        self,
        config: Config,
        credential: Credential,
        host: Host,
        control: grpc.aio.Channel,
        bulk: grpc.aio.Channel,
        attempts: Mapping[str, Attempt],
    ) -> None:
        self._config = config
        self._credential = credential
        self._host = host
        self._instances = InstanceAgentServiceStub(control)
        self._bulk = bulk
        self._attempts = attempts
        self._hardware = Hardware()
        self._upgrade: asyncio.Task[bool] | None = None
        self._retirement: asyncio.Task[None] | None = None
        self._setup = None
        if config.installed:
            self._setup = Setup(folder=config.state, started_by=config.started_by, forwarded=config.forwarded)
            self._setup.release = releases.running()
        self.is_retiring = self.is_interrupted = False
        self._answered_at = asyncio.get_running_loop().time()
        self._news = asyncio.Event()

    @property
    def is_abandoned(self) -> bool:
        is_idle = all(attempt.ended.is_set() for attempt in self._attempts.values())
        return is_idle and asyncio.get_running_loop().time() - self._answered_at > self._config.shutdown_after

    def announce_interruption(self) -> None:
        self.is_interrupted = True
        self._news.set()

    async def survey(self, *, afresh: bool = True) -> None:
        host = self._host
        self._hardware = await asyncio.to_thread(lambda: host.inventory.read(host.engine.problem(), afresh=afresh))

    async def run(self) -> int:
        """Returns the exit code that tells the keeper what to do next."""
        backoff = Backoff()
        while True:
            try:
                reply = await self._instances.Heartbeat(self._request())
            except grpc.RpcError as error:
                if not backoff.failures:
                    log.info("cannot reach the server, and will try again: %s", from_rpc_error(error))
                self._hold_idleness(held=True)
                await asyncio.sleep(backoff.next_delay())
                continue
            self._hold_idleness(held=False)
            if reply.token:
                await asyncio.to_thread(self._credential.renew, reply.token)
            self._host.sampler.configure(reply.sample_interval.ToNanoseconds() / 1e9, reply.dcgm_port)
            self._answered_at = asyncio.get_running_loop().time()
            if self._setup and reply.retire:
                self._retirement = self._retirement or asyncio.create_task(self._retire())
                # Heartbeats go on meanwhile, or the server would give the host up.
                if (await asyncio.wait([self._retirement], timeout=reply.interval.ToNanoseconds() / 1e9))[0]:
                    self._retirement.result()
                    return RETIRED
                continue
            if self._setup and self._must_restart(reply):
                return RESTART
            if not backoff.failures:
                await wait_at_most(reply.interval.ToTimedelta().total_seconds(), self._news)
                self._news.clear()
            await self.survey(afresh=bool(backoff.failures))
            backoff.reset()

    def _request(self) -> HeartbeatRequest:
        owes = not all(attempt.delivered.is_set() for attempt in self._attempts.values())
        return HeartbeatRequest(hardware=self._hardware, setup=self._setup, interrupted=self.is_interrupted, owes=owes)

    def _hold_idleness(self, *, held: bool) -> None:
        """Nobody could connect to a job while the server is away. A rented machine bills all the same."""
        for attempt in self._attempts.values():
            attempt.presence.hold(held and not self._config.shutdown_after)

    def _must_restart(self, reply: HeartbeatResponse) -> bool:
        if dict(reply.env) != self._config.env:
            with suppress(OSError):  # a full disk
                replace(self._config, env=dict(reply.env)).save()
                return True
        if self._upgrade and self._upgrade.done():
            upgraded, self._upgrade = self._upgrade.result(), None
            return upgraded
        if not self._upgrade and releases.is_worth_fetching(reply.release, self._host.state):
            self._upgrade = asyncio.create_task(self._fetch_release(reply.release))
        return False

    async def _fetch_release(self, release: str) -> bool:
        log.info("upgrading from %s to %s", releases.running(), release)
        try:
            return await releases.upgrade(self._bulk, self._host.state)
        except (grpc.RpcError, OSError, Problem) as error:
            log.warning("cannot upgrade: %s", from_rpc_error(error) if isinstance(error, grpc.RpcError) else error)
            await asyncio.sleep(RETRY_UPGRADE_AFTER)
            return False

    async def _retire(self) -> None:
        """The server hears of it last, since it may then install another agent here."""
        log.info("leaving the fleet")
        self.is_retiring = True
        attempts = list(self._attempts.values())
        for attempt in attempts:
            attempt.steer(Goal.GOAL_ABORT)
        for attempt in attempts:
            await attempt.ended.wait()
        await wait_at_most(DELIVERY_PATIENCE.total_seconds(), *(each.delivered for each in attempts))
        await asyncio.to_thread(uninstall.clean, self._config)
        with suppress(grpc.RpcError):
            request = HeartbeatRequest(retired=True)
            await self._instances.Heartbeat(request, wait_for_ready=True, timeout=FAREWELL_PATIENCE)
