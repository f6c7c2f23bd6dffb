"""Keeps a link to each SSH host, and to each rented machine that may need one, on the leader."""

import asyncio
import logging
from typing import TYPE_CHECKING

from sqlalchemy import or_
from sqlalchemy.orm import Session

from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_instances import store, topics
from moorage_instances.bundles import Bundles
from moorage_instances.policy import Policy
from moorage_instances.tables import Instance, Machine, Phase

if TYPE_CHECKING:
    from moorage_instances.ssh.link import Link

# sshd starts to drop connections when more than ten have not logged in yet, and many hosts may share a jump host.
HOSTS_AT_ONCE = 10
MAX_THREADS = 2048


class Links:
    def __init__(self, chassis: Chassis, policy: Policy, bundles: Bundles, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._bundles = bundles
        self._term = term
        self._threads = chassis.world.executor(MAX_THREADS, "ssh")
        self._turns = asyncio.Semaphore(HOSTS_AT_ONCE)
        self._running: dict[tuple[str, int], tuple[Link, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # its failures are shown with their hosts
        try:
            async with asyncio.TaskGroup() as self._tasks:
                with self._chassis.db.wakeups.subscribe(topics.MEMBERSHIP) as alarm:
                    await self._chassis.reconcile("links", self.run_pass, alarm)
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    async def run_pass(self) -> None:
        wanted = {(each.id, each.ssh_revision): each for each in await self._chassis.db.read(_ssh_hosts)}
        for key in self._running.keys() - wanted.keys():
            self._running.pop(key)[1].cancel()
        for key, instance in wanted.items():
            if key not in self._running:
                from moorage_instances.ssh import forward, link  # paramiko is large, and many servers have no SSH host

                tools = link.Tools(self._chassis, self._policy, self._term, self._bundles, self._threads, self._turns)
                new = (forward.Forward if instance.machine else link.Link)(tools, instance)
                self._running[key] = new, self._tasks.create_task(new.run())
            self._running[key][0].update(instance)


def _ssh_hosts(session: Session) -> list[Instance]:
    wanted = or_(Instance.sealed_ssh.is_not(None), Instance.machine.has(Machine.phase == Phase.MADE))
    hosts = session.scalars(store.LIVE.where(wanted, Instance.hostname != ""))
    return [host for host in hosts if host.sealed_ssh or _may_need_forward(host)]


def _may_need_forward(host: Instance) -> bool:
    return not host.rented.is_bespoke and (not host.setup or host.setup.forwarded)
