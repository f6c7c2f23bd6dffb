"""Puts the instances service together."""

from moorage.api.instances.v1 import agent_pb2, fleets_pb2, internal_pb2
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_clouds.access import Clouds
from moorage_instances import census, heartbeats, retention
from moorage_instances.api.agent import AgentApi
from moorage_instances.api.fleets import FleetApi
from moorage_instances.api.internal import InternalApi
from moorage_instances.bundles import Bundles
from moorage_instances.liveness import LivenessJudge
from moorage_instances.policy import Policy
from moorage_instances.removal import Remover
from moorage_instances.renting.filler import Filler
from moorage_instances.renting.keeper import Keeper
from moorage_instances.renting.marks import Marks
from moorage_instances.renting.quotes import Quoter
from moorage_instances.renting.scouting import Scout
from moorage_instances.renting.stewards import Stewards
from moorage_instances.renting.sweep import MachineSweep
from moorage_instances.renting.upkeep import Upkeep
from moorage_instances.ssh.links import Links
from moorage_instances.tables import SCHEMA


def build(chassis: Chassis, policy: Policy) -> Service:
    bundles, clouds, marks = Bundles(chassis.wiring.scratch / "bundles"), Clouds(chassis, policy.clouds), Marks(chassis)
    quoter, sweep = Quoter(chassis, clouds), MachineSweep(chassis, clouds)
    scout = Scout(quoter, clouds, marks, policy.max_offers, chassis.world.now)
    beats = heartbeats.gatherer(chassis, policy)
    return Service(
        endpoints=[
            Endpoint.of(fleets_pb2, FleetApi(chassis, policy, quoter, sweep)),
            Endpoint.of(agent_pb2, AgentApi(chassis, policy, bundles, beats)),
            Endpoint.of(internal_pb2, InternalApi(chassis, quoter)),
        ],
        schema=SCHEMA,
        background=[beats.run],
        duties=[
            lambda term: LivenessJudge(chassis, policy, term).run(),
            lambda term: Remover(chassis, policy, term).run(),
            lambda term: Links(chassis, policy, bundles, term).run(),
            lambda term: Filler(chassis, policy, quoter, scout, term).run(),
            lambda term: Keeper(chassis, policy, clouds, marks, term).run(),
            lambda term: Stewards(chassis, policy, clouds).run(),
            lambda term: Upkeep(chassis, term).run(),
            lambda term: sweep.on_timer("machine sweep"),
            lambda term: retention.run(chassis, term),
        ],
        census=lambda: chassis.db.read(lambda session: census.count(session, chassis.world.now())),
    )
