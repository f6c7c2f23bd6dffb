"""What a seed's users want."""

from dataclasses import dataclass, field

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from tests.simulation.cloud_calls import REGION, ZONES
from tests.simulation.jobs import PORT, Script
from tests.simulation.stage import THEMES

STORM = 90
"""Seconds during which users submit, and faults strike."""


@dataclass
class Wish:
    spec: RunSpec
    at: float
    stop_after: float | None = None
    abort: bool = False
    is_repeated: bool = False
    is_followed: bool = False

    @property
    def label(self):
        return Script.of(self.spec).label


@dataclass
class Workload:
    own_hosts: int = 0
    fleets: list[FleetSpec] = field(default_factory=list)
    volumes: list[VolumeSpec] = field(default_factory=list)
    spare_volumes: list[VolumeSpec] = field(default_factory=list)
    tasks: list[Wish] = field(default_factory=list)
    service: list[Wish] = field(default_factory=list)
    """Its versions, in order."""


def choose(chance, theme=None):
    """Each seed has one theme, which keeps it short. Those with machines come up more often."""
    theme, load = theme or chance.choice([*THEMES, "rented", "volumes"]), Workload()
    if theme in ("own", "service"):
        load.own_hosts = 2
        load.fleets.append(FleetSpec(name="lab", blocks=2, cluster=True))
    elif chance.random() < 0.6:
        load.fleets.append(pool := FleetSpec(name="pool", blocks=1, cluster=chance.random() < 0.5))
        pool.renting.max = 3
        pool.renting.min = pool.renting.target = chance.choice([0, 1, 2])
        pool.renting.venue.availability_zones.extend(ZONES[:1] * (theme == "volumes"))
        pool.renting.resources.gpu.count.min = 1
        pool.renting.idle_duration.duration.FromSeconds(20)
    if theme == "volumes":
        load.volumes.append(_volume("data"))
    elif chance.random() < 0.5:
        load.spare_volumes.append(_volume("spare"))
    for number in range({"own": 5, "rented": 2, "volumes": 3, "service": 1}[theme]):
        load.tasks.append(_task(chance, f"task{number}", theme, load))
    for version in range(chance.choice([2, 3]) if theme == "service" else 0):
        spec = RunSpec(name="web", commands=[str(Script("web", 1e6 + version))], reuse_only=True)
        spec.service.port, spec.resources.gpu.count.min, spec.resources.gpu.count.max = PORT + 1, 1, 1
        spec.service.replicas.min = spec.service.replicas.max = chance.choice([1, 2])
        load.service.append(Wish(spec, chance.uniform(0, STORM / 3)))
    return load


def _volume(name):
    return VolumeSpec(name=name, backend="aws", region=REGION, availability_zone=ZONES[0], size=10)


def _task(chance, label, theme, load):
    script = Script(
        label, round(chance.choice([1, 10, 30, 70]) * chance.uniform(0.5, 1), 1), chance.choice([0, 0, 0, 1])
    )
    spec = RunSpec(commands=[str(script)], priority=chance.choice([0, 0, 50]), reuse_only=bool(load.own_hosts))
    spec.resources.gpu.count.min = spec.resources.gpu.count.max = chance.choice([1, 1, 2]) if theme == "own" else 1
    if chance.random() < 0.6:
        spec.retry.duration.FromSeconds(60)
    if theme == "volumes":
        spec.volumes.add(names=["data"], path="/data")
    elif theme != "service" and chance.random() < 0.35:
        spec.nodes, spec.startup_order = 2, chance.choice([0, 0, 1, 2])
    if not load.own_hosts:
        spec.idle_duration.duration.FromSeconds(chance.choice([0, 15]))
        spec.venue.spot_policy = chance.choice(["SPOT_POLICY_ON_DEMAND", "SPOT_POLICY_AUTO"])
    stop_after = 60 * chance.random() ** 2 if chance.random() < 0.3 else None
    odds = (chance.random() < 0.3 for _ in range(3))
    return Wish(spec, STORM / 2 * chance.random() ** 2, stop_after, *odds)
