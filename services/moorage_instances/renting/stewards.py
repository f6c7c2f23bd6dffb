"""Keeps an agent running for each cluster that has machines, since one that is made for one job has none."""

import asyncio
import hashlib
import logging
import sys
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from async_timeout import timeout
from sqlalchemy.orm import Session

from moorage.api.accounts.v1.internal_pb2 import IssueAgentTokenRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.instances.v1.berths_pb2 import Berth, Berths
from moorage.api.instances.v1.fleets_pb2 import Gpu, Hardware
from moorage.api.instances.v1.renting_pb2 import Rental
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.wire.messages import as_word
from moorage_chassis.rpc import addresses
from moorage_chassis.service import Chassis
from moorage_clouds import providers
from moorage_clouds.access import Clouds
from moorage_clouds.sweeping import Place
from moorage_instances import store, topics
from moorage_instances.policy import Policy
from moorage_instances.tables import Instance, Machine

log = logging.getLogger(__name__)

# An agent takes seconds to start, and may still be handing over the output of a pod that is gone.
LINGER = timedelta(minutes=10)
FAREWELL_PATIENCE = 2
CHECK_EVERY = timedelta(seconds=5)
# Well within the day for which a signing key that was replaced still serves agents.
RENEW_TOKENS_EVERY = timedelta(hours=1)


@dataclass
class _Agent:
    process: asyncio.subprocess.Process
    backend: BackendSpec
    needed_at: datetime
    told: Berths | None = None


class Stewards:
    def __init__(self, chassis: Chassis, policy: Policy, clouds: Clouds) -> None:
        self._chassis = chassis
        self._policy = policy
        self._clouds = clouds
        self._accounts = AccountsInternalServiceStub(chassis.peer("accounts"))
        self._agents: dict[Place, _Agent] = {}
        self._tokens: dict[str, str] = {}
        self._renew_at = chassis.world.now()

    async def run(self) -> None:
        try:
            with self._chassis.db.wakeups.subscribe(topics.MEMBERSHIP) as alarm:
                await self._chassis.reconcile("cluster agents", self.run_pass, alarm)
        finally:
            for place in list(self._agents):
                await self._dismiss(place)

    async def run_pass(self) -> datetime | None:
        now, wanted = self._chassis.world.now(), await self._chassis.db.read(_by_place)
        if self._renew_at <= now:
            self._tokens, self._renew_at = {}, now + RENEW_TOKENS_EVERY
        self._tokens = {each.id: self._tokens.get(each.id, "") for own in wanted.values() for each in own}
        for place in wanted.keys() | self._agents.keys():
            found, agent = await self._clouds.backends(*place[:2]), self._agents.get(place)
            if agent and place in wanted:
                agent.needed_at = now
            if agent and agent.process.returncode is not None:
                log.warning("the agent of %s %s has ended", *place[1:])
                del self._agents[place]
            elif agent and ([each.spec for each in found] != [agent.backend] or now > agent.needed_at + LINGER):
                await self._dismiss(place)
            if found and place in wanted and place not in self._agents:
                self._agents[place] = _Agent(await _spawn(place), found[0].spec, now)
            if place in self._agents:
                await self._tell(
                    place, [each for each in wanted.get(place, ()) if each.rented.private_ip or each.seen_at]
                )
        return now + CHECK_EVERY if wanted or self._agents else None

    async def _tell(self, place: Place, instances: list[Instance]) -> None:
        agent, gateway = self._agents[place], self._policy.gateway
        folder = self._chassis.wiring.scratch / "pods" / hashlib.sha256(repr(place).encode()).hexdigest()[:16]
        berths = Berths(backend=agent.backend, project=place[0], region=place[2], folder=str(folder))
        berths.installation, berths.gateway, berths.ca = (
            self._policy.clouds.installation,
            addresses.target(gateway.socket),
            gateway.ca,
        )
        for each in instances:
            if not self._tokens[each.id]:
                issued = await self._accounts.IssueAgentToken(IssueAgentTokenRequest(instance_id=each.id))
                self._tokens[each.id] = issued.value
            hardware = _hardware_of(each.rented.rental, each.rented.private_ip or each.hostname)
            berths.berths.append(
                Berth(machine_id=each.rented.machine_id, agent_token=self._tokens[each.id], hardware=hardware)
            )
        if berths != agent.told:
            assert agent.process.stdin is not None
            agent.process.stdin.write(as_word(berths).encode() + b"\n")
            agent.told = berths

    async def _dismiss(self, place: Place) -> None:
        """It keeps its records in the pods, but only one that ends by itself removes its copies of keys."""
        process = self._agents.pop(place).process
        assert process.stdin is not None
        process.stdin.close()
        try:
            async with timeout(FAREWELL_PATIENCE):  # asyncio's fails in a cancelled task before Python 3.11.3
                await process.wait()
        except TimeoutError:
            process.kill()


async def _spawn(place: Place) -> asyncio.subprocess.Process:
    module = providers.of_containers()[place[1]].agent
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", module, stdin=asyncio.subprocess.PIPE, start_new_session=True
    )


def _by_place(session: Session) -> dict[Place, list[Instance]]:
    places: defaultdict[Place, list[Instance]] = defaultdict(list)
    query = store.LIVE.join(Machine).where(Instance.backend.in_(providers.of_containers())).order_by(Instance.id)
    for each in session.scalars(query):
        places[each.project, each.backend, each.rented.region].append(each)
    return dict(places)


def _hardware_of(rental: Rental, address: str) -> Hardware:
    offer, sold = rental.offer, rental.offer.gpu
    gpus = (
        Gpu(
            id=str(number),
            vendor=sold.vendor,
            name=sold.name,
            memory=sold.memory,
            compute_capability=sold.compute_capability,
        )
        for number in range(sold.count)
    )
    return Hardware(
        arch=offer.arch, cpus=offer.cpus, memory=offer.memory, disk=rental.disk, gpus=gpus, addresses=[address]
    )
