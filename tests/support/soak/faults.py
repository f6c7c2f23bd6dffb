"""What is done to the installation. Two faults may overlap, but never on the same part."""

import random
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from moorage_chassis.leader import LEASE
from moorage_server.layout import SERVICES
from tests.support.soak.timing import eventually, holds_within, now, tell

AT_ONCE = 2
STOP_PATIENCE = 90
# Those on the way of a job or a request are hit more often.
TARGETS = (*SERVICES, *("jobs", "instances", "proxy", "logs") * 3)
LED = ("jobs", "jobs", "instances", "instances", "proxy", "proxy", "logs", "volumes", "ledger", "metrics")


@dataclass
class Spell:
    kind: str
    target: str
    start: float
    end: float = inf


class Faults:
    def __init__(self, farm, seed, crew):
        self._farm, self._crew = farm, crew
        self._chance = random.Random(f"faults {seed}")
        self._deck = []
        self._dealing = threading.Lock()
        self._parts = {name: threading.Lock() for name in (*farm.replicas, "link", "database", "blobs")}
        self.spells = []
        self.counts = Counter()

    def start(self):
        for _ in range(AT_ONCE):
            self._crew.start(self._strike)

    def _strike(self):
        while not self._crew.is_over.is_set():
            with self._dealing:  # the seed fixes the faults, their targets and their order
                if not self._deck:
                    self._deck = self._every_fault()
                    self._chance.shuffle(self._deck)
                fault, chance = self._deck.pop(), random.Random(self._chance.random())
            fault(chance)
            self._crew.is_over.wait(chance.uniform(0, 6))

    def _every_fault(self):
        often = [self.kill_a_replica, self.kill_a_leader, self.restart_a_replica, self.pause_a_leader]
        rarely = [self.kill_both_replicas, self.kill_an_envoy, self.restart_an_envoy, self.cut_a_link]
        return [*often * 2, *rarely, self.restart_the_database, self.fill_the_blob_disk, self.fill_the_database_disk]

    def kill_a_replica(self, chance):
        self._kill("kill a replica", chance.choice(TARGETS), chance, lambda pair: [chance.choice(pair)])

    def kill_a_leader(self, chance):
        self._kill("kill a leader", chance.choice(LED), chance, lambda pair: [self._leader(pair)])

    def kill_both_replicas(self, chance):
        self._kill("kill both replicas", chance.choice(TARGETS), chance, list)

    def kill_an_envoy(self, chance):
        self._kill("kill an Envoy", "envoy", chance, lambda pair: [chance.choice(pair)])

    def restart_a_replica(self, chance):
        self._restart("restart a replica", chance.choice(TARGETS), chance)

    def restart_an_envoy(self, chance):
        self._restart("restart an Envoy", "envoy", chance)

    def pause_a_leader(self, chance):
        service = chance.choice(LED)
        with self._parts[service]:
            leader = self._leader(self._farm.replicas[service])
            with self._spell("pause a leader", leader.name):
                leader.freeze()
                try:
                    self._crew.is_over.wait(LEASE.total_seconds())
                    eventually(lambda: self._leading(service) not in (None, leader), f"a new leader of {service}")
                    self._crew.is_over.wait(chance.uniform(0, 10))
                finally:
                    leader.thaw()

    def cut_a_link(self, chance):
        number = chance.randrange(len(self._farm.machines))
        with self._parts["link"], self._spell("cut a link", f"lab-{number}"):
            self._farm.machines[number].cut()
            self._crew.is_over.wait(chance.uniform(5, 40))
            self._farm.machines[number].mend()

    def restart_the_database(self, chance):
        database, is_crash = self._farm.database, chance.random() < 0.5
        with self._parts["database"], self._spell("crash the database" if is_crash else "restart the database", ""):
            database.crash() if is_crash else database.stop()
            self._crew.is_over.wait(chance.uniform(0, 20))
            database.start()

    def fill_the_blob_disk(self, chance):
        with self._parts["blobs"], self._spell("fill the blobs' disk", ""), self._farm.blobs.filled():
            self._crew.is_over.wait(chance.uniform(10, 30))

    def fill_the_database_disk(self, chance):
        database = self._farm.database
        with self._parts["database"], self._spell("fill the database's disk", ""):
            with database.disk.filled():
                self._crew.is_over.wait(chance.uniform(10, 30))
            holds_within(60, lambda: database.revive() or database.leader_of("jobs"))

    def _kill(self, kind, service, chance, choose):
        with self._parts[service]:
            victims = choose(self._farm.replicas[service])
            with self._spell(kind, " ".join(each.name for each in victims)):
                with self._farm.tending:
                    for victim in victims:
                        victim.kill()
                self._crew.is_over.wait(chance.choice((0, 0, 5, 20)))
                self._bring_back(victims)

    def _restart(self, kind, service, chance):
        replica = chance.choice(self._farm.replicas[service])
        with self._parts[service], self._spell(kind, replica.name):
            with self._farm.tending:
                replica.is_wanted = False
            code = replica.stop(STOP_PATIENCE)
            self._bring_back([replica])
            assert code == 0, f"{replica.name} answered SIGTERM with the exit code {code}"

    def _bring_back(self, replicas):
        for replica in replicas:
            replica.is_wanted = True
        eventually(lambda: all(each.is_ready for each in replicas), f"the return of {replicas[0].name}")

    def _leader(self, pair):
        return eventually(lambda: self._leading(pair[0].service), f"a leader of {pair[0].service}")

    def _leading(self, service):
        name = self._farm.database.leader_of(service)
        return next((each for each in self._farm.replicas[service] if name.endswith(f" {each.address}")), None)

    @contextmanager
    def _spell(self, kind, target):
        self.spells.append(spell := Spell(kind, target, now()))
        self.counts[kind] += 1
        tell(f"{kind} {target}")
        try:
            yield
        finally:
            spell.end = now()
            tell(f"    over: {kind} {target}")
