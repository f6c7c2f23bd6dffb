"""Puts the volumes service together."""

from moorage.api.volumes.v1 import agent_pb2, internal_pb2, volumes_pb2
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_clouds.access import Clouds
from moorage_clouds.policy import CloudPolicy
from moorage_volumes.api.agent import AgentApi
from moorage_volumes.api.internal import InternalApi
from moorage_volumes.api.volumes import VolumeApi
from moorage_volumes.keeper import Keeper
from moorage_volumes.sweep import DiskSweep
from moorage_volumes.tables import SCHEMA


def build(chassis: Chassis, policy: CloudPolicy) -> Service:
    clouds = Clouds(chassis, policy)
    sweep = DiskSweep(chassis, clouds)
    return Service(
        endpoints=[
            Endpoint.of(volumes_pb2, VolumeApi(chassis, clouds, sweep)),
            Endpoint.of(agent_pb2, AgentApi(chassis)),
            Endpoint.of(internal_pb2, InternalApi(chassis)),
        ],
        schema=SCHEMA,
        duties=[lambda term: Keeper(chassis, clouds, term).run(), lambda term: sweep.on_timer("disk sweep")],
    )
