"""The real services, as processes that can crash or freeze around any commit and any call to a cloud."""

import asyncio
import traceback
from concurrent.futures import Executor
from functools import partial
from random import Random

from moorage.api.accounts.v1 import internal_pb2 as accounts_pb2
from moorage.errors import Unavailable
from moorage_chassis.db.database import Database
from moorage_chassis.db.migrate import migrate
from moorage_chassis.leader import LEASE, lead
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Wiring
from moorage_chassis.world import World
from moorage_server.builders import build
from moorage_server.layout import SERVICES
from tests.simulation.databases import Dialect
from tests.simulation.network import LONGEST_PAUSE, SERVICE_KEY, Peer, Place

REPLICAS = {"offers": 1, "instances": 2, "volumes": 2, "jobs": 2, "logs": 1}
ENCRYPTION_KEY = "c2ltdWxhdGVkLWtleS1vZi10aGlydHktdHdvLWJ5dGU="
# Most commits are these, and faults would otherwise seldom strike any other.
ROUTINE = ("_win_lease", "_keep_lease", "AgentApi.heartbeat")


class Crash(BaseException):
    """Leaves the work of a thread whose process has just died."""


class Servers:
    def __init__(self, stage, network, home, on_commit=lambda service: None):
        self.stage, self.network, self.home, self.on_commit = stage, network, home, on_commit
        self.slots = [Slot(self, name, number) for name, count in REPLICAS.items() for number in range(count)]

    def start(self):
        self._accounts = Peer(Place("accounts"))
        self._accounts.serve([Endpoint.of(accounts_pb2, _Accounts())])
        self.network.listen("accounts", self._accounts)
        for slot in self.slots:
            slot.start()

    def replicas_of(self, service):
        return [slot.replica for slot in self.slots if slot.service == service and slot.replica.alive]


class Slot(Place):
    """Where one replica runs, and is started again."""

    def __init__(self, servers, service, number):
        super().__init__(f"{service}-{number}")
        self.servers, self.service = servers, service
        self._identity = self.name

    def start(self):
        stage = self.servers.stage
        if stage.is_stormy and stage.random.random() < 0.3:  # as a new pod, which must wait for the lease to run out
            self._identity += "'"
        stage.note(self.name, "starts")
        self.replica = Replica(self, self._identity)


class Replica(Peer):
    def __init__(self, slot, identity):
        super().__init__(slot)
        self._servers, self._stage, self.service = slot.servers, slot.servers.stage, slot.service
        self._identity = identity
        self._writes_until = 0.0
        self._announced = []
        self.wakeups = None
        self.writing = ""
        self._stage.loop.when_done(self.spawn(self._host()), self._note_end)

    def run(self, pool, work):
        """As a thread would: the work starts a little later, cannot be stopped then, and ends later still."""
        stage, loop, name = self._stage, self._stage.loop, getattr(pool, "name", "")
        result, start = loop.create_future(), stage.time() + stage.latency() / 4
        if name == "db-write":
            start = self._writes_until = max(start, self._writes_until + 1e-6)

        def begin():
            weight = 3 if self.service == "volumes" else 1  # it makes far fewer calls
            if name == "cloud" and self.alive and self.may_pause("pause-before-cloud-call", "", weight):
                loop.call_soon(act)
            else:
                act()

        def act():
            if not self.alive or result.cancelled():
                return
            try:
                outcome = partial(result.set_result, self._commit(work) if name == "db-write" else work())
            except Crash:
                return
            except Exception as error:
                outcome = partial(result.set_exception, error)
            loop.call_later(stage.latency() / 4, lambda: result.done() or outcome())

        if self.alive:
            loop.call_at(start + stage.random.uniform(0.05, 1) * (name == "cloud"), begin)
        else:
            result.cancel()
        return result

    def may_crash(self, fault, where, weight=1.0):
        if self._stage.strikes(fault, self.name, where, weight):
            self.kill()
            self._stage.loop.later(self._stage.random.choice([0.2, 2, 10, 30]), self.place.start)
            raise Crash

    def may_pause(self, fault, where="", weight=1.0):
        if is_struck := self.held is None and self._stage.strikes(fault, self.name, where, weight):
            self.freeze()
            self._stage.haunt(pause := self._stage.random.uniform(LEASE.total_seconds(), LONGEST_PAUSE), self._wake)
            if self._stage.random.random() < 0.75:  # a probe takes it out of service, and the others get on without it
                self._stage.loop.later(1, self._servers.network.cut_off, self.place, pause - 1.1)
        return is_struck

    def before_commit(self):
        self.may_crash("crash-before-commit", self.writing, self._weight)
        if self._stage.strikes("fail-commit", self.name, self.writing, self._weight):
            raise Unavailable("The database went away before the commit")

    @property
    def _weight(self):
        return 0.1 if self.writing.startswith(ROUTINE) else 1.0

    def _commit(self, transaction):
        stage = self._stage
        self._announced.clear()
        result = transaction()
        self._servers.on_commit(self)
        for other in self._servers.replicas_of(self.service) if self._announced else ():
            if other is not self and other.wakeups and not stage.strikes("lose-notification", other.name):
                stage.loop.call_later(stage.latency(), other.wakeups.fire, [*self._announced], context=other.context())
        self.may_crash("crash-after-commit", self.writing, self._weight)
        self.may_pause("pause-at-commit", self.writing, self._weight)
        if stage.strikes("lose-commit-reply", self.name, self.writing, self._weight):
            raise Unavailable("The database went away after the commit")
        return result

    def _wake(self):
        if self.alive:
            self._stage.note(self.name, "wakes")
            self.thaw()

    async def _host(self):
        home, network = self._servers.home, self._servers.network
        world = World(
            now=self._stage.now, random=Random(self._stage.random.random()), dial=network.dial, executor=_Pool
        )
        wiring = Wiring(
            name=self.service,
            replica=self._identity,
            listen="",
            peers={name: name for name in SERVICES},
            database="",
            blobs=home.blobs,
            service_key=SERVICE_KEY,
            encryption_key=ENCRYPTION_KEY,
            scratch=home.layout.scratch,
        )
        chassis = Chassis(wiring, world)
        dialect = Dialect(home.tables[self.service], self._announced.extend)
        chassis.db = _Database(self, dialect, world)
        service, self.wakeups = build(self.service, chassis, home.settings, home.layout), chassis.db.wakeups
        if not home.is_founded:
            migrate(dialect, service.schema, world)
        if service.prepare:
            await service.prepare()
        self.serve(service.endpoints)
        network.listen(self.service, self)
        loops = [start() for start in service.background]
        if self.service != "offers" or not home.is_founded:  # its prices are fetched once, for all seeds
            loops.append(lead(chassis.db, self._identity, service.duties))
        await asyncio.gather(*loops)

    def _note_end(self, task):
        """One that finds no database at its start ends, and is started again."""
        error = None if task.cancelled() else task.exception()
        if self.alive:
            if error is None:
                self._stage.error(self.name, "one of its loops has ended without a word")
            elif not isinstance(error, Unavailable):
                self._stage.error(self.name, "died of " + "".join(traceback.format_exception(error, limit=-4)))
            self.kill()
            self._stage.loop.later(1, self.place.start)


class _Database(Database):
    def __init__(self, replica, dialect, world):
        super().__init__(dialect, world)
        self._replica = replica

    async def write(self, work, **options):
        def watched(tx):
            self._replica.writing = getattr(work, "func", work).__qualname__.partition(".<")[0]
            result = work(tx)
            self._replica.before_commit()
            return result

        return await super().write(watched, **options)


class _Pool(Executor):
    def __init__(self, size, name):
        self.name = name


class _Accounts:
    async def issue_agent_token(self, request, caller):
        return accounts_pb2.IssuedToken(value=f"agent:{request.instance_id}")
