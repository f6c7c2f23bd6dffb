"""Hosts and runs on a made-up clock, for the scheduler's pure policies."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from moorage.api.instances.v1.fleets_pb2 import Gpu, Hardware, Instance
from moorage.api.instances.v1.states_pb2 import Contact
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage_jobs import placement
from moorage_jobs.estate import Estate
from moorage_jobs.queue import Queue, Waiter
from moorage_jobs.sharing import loads
from moorage_jobs.sharing.shares import Load, Use
from moorage_jobs.sharing.tenants import Tenant, Tenants

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
GRACE = 1


def host(name="h", gpus=8, *, fleet="lab", price=0):
    """One GPU in each block."""
    cards = [Gpu(id=f"{name}-{number}", vendor="nvidia", name="A100", memory=80) for number in range(gpus)]
    hardware = Hardware(arch="x86", cpus=64, memory=500, disk=500, gpus=cards)
    facts = {"project": "main", "contact": Contact.reachable, "cluster": True, "internal_ip": "10.0.0.1"}
    return Instance(id=name, name=name, fleet=fleet, blocks=gpus, hardware=hardware, price=price, **facts)


@dataclass(eq=False)
class Job:
    """Times are in minutes."""

    name: str
    gpus: int = 1
    nodes: int = 1
    user: str = "ada"
    priority: int = 0
    preemptible: bool = False
    takes: int = 10
    limit: int | None = None
    arrives: int = 0

    sequence: int = 0
    seats: list = field(default_factory=list)
    starts: list = field(default_factory=list)
    ends: int = 0
    passed: tuple = ()
    preempted: bool = False
    done: bool = False

    @property
    def ids(self):
        return tuple(f"{self.name}:{rank}" for rank in range(self.nodes))

    @property
    def load(self):
        return loads.of_seats(self.seats)

    def waiter(self):
        shape = Shape(project="main", user=self.user, whole_host=self.nodes > 1)
        count = (shape.groups.add(nodes=self.nodes) if self.nodes > 1 else shape).resources.gpu.count
        count.min = count.max = self.gpus
        terms = {
            "scope": ("main", self.user),
            "preemptible": self.preemptible,
            "longest": self.limit and self.limit * 60,
        }
        return Waiter(-self.priority, self.sequence, 0, self.ids, shape.SerializeToString(), EPOCH, **terms)

    def tenants(self):
        since, place = at(self.starts[-1]), (("main", self.user), self.priority, self.sequence)
        ends_by = self.limit and since + timedelta(minutes=self.limit)
        state = self.preemptible, self.passed, self.preempted, self.preempted
        for attempt_id, seat in zip(self.ids, self.seats, strict=True):
            yield Tenant(attempt_id, self.name, *place, loads.of_seats([seat]), since, ends_by, *state)


def at(minute):
    return EPOCH + timedelta(minutes=minute)


class Playground:
    def __init__(self, hosts, jobs=(), allowances=()):
        self.hosts = {each.id: each for each in hosts}
        self.allowances = list(allowances)
        self.jobs, self.uses, self.heirs, self.now = {}, {}, {}, 0
        self.add(*jobs)

    def add(self, *jobs):
        for job in sorted(jobs, key=lambda job: job.arrives):
            job.sequence, self.jobs[job.name] = len(self.jobs), job
        return self

    @property
    def running(self):
        return [job for job in self.jobs.values() if job.seats]

    @property
    def waiting(self):
        return [job for job in self.jobs.values() if job.arrives <= self.now and not (job.seats or job.done)]

    def job_of(self, attempt_id):
        return self.jobs[attempt_id.partition(":")[0]]

    def plan(self):
        queue, tenants = Queue(), Tenants()
        for job in self.waiting:
            queue.add(job.waiter())
        for tenant in (tenant for job in self.running for tenant in job.tenants()):
            tenants.add(tenant)
        held = {"tenants": tenants, "allowances": self.allowances, "uses": self.uses, "heirs": self.heirs}
        market = placement.Market(at(self.now), **held)
        return placement.plan(queue, Estate.of(self.hosts.values()), (), market)

    def step(self, check=lambda playground, plan: None):
        """Carries out one plan. Returns the names of those that it starts and of those that it preempts."""
        check(self, plan := self.plan())
        self.heirs = plan.heirs
        started = [self._start(gang, plan) for gang in plan.gangs]
        victims = dict.fromkeys(map(self.job_of, plan.victims))
        for job in victims:
            if job.ends > self.now + GRACE:
                job.ends = self.now + GRACE
            job.preempted = True
        return [job.name for job in started], [job.name for job in victims]

    def play(self, check=lambda playground, plan: None):
        """Until nothing more happens."""
        for _ in range(10_000):
            while any(self.step(check)):
                pass
            times = [job.ends for job in self.running] + [j.arrives for j in self.jobs.values() if j.arrives > self.now]
            if not times:
                return self
            self.pass_to(min(times))
        raise AssertionError("it never settles")

    def pass_to(self, minute):
        self.now = minute
        for job in [job for job in self.running if job.ends <= minute]:
            self._count(job, -1)
            for seat_host, allocation in job.seats:
                seat_host.allocations.remove(allocation)
            job.seats, job.done, job.preempted = [], job.ends == job.starts[-1] + job.takes, False

    def _start(self, gang, plan):
        job = self.job_of(gang.claims[0].allocation.attempt_id)
        job.seats = [(self.hosts[claim.instance_id], claim.allocation) for claim in gang.claims]
        for seat_host, allocation in job.seats:
            seat_host.allocations.append(allocation)
        job.starts.append(self.now)
        job.ends, job.passed = self.now + job.takes, plan.passed.get(job.ids[0], ())
        self._count(job, 1)
        return job

    def _count(self, job, sign):
        use = self.uses.get(("main", job.user), Use(Load(), 0, EPOCH))
        self.uses["main", job.user] = use.after(Load().plus(job.load, sign), at(self.now))
