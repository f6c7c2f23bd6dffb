"""Puts the logs service together."""

from datetime import timedelta

from moorage.api.logs.v1 import agent_pb2, logs_pb2
from moorage_chassis import chores
from moorage_chassis.leader import Duty
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_logs.api import AgentApi, LogApi
from moorage_logs.deletion import Deleter
from moorage_logs.packing import Packer
from moorage_logs.retention import Retention
from moorage_logs.tables import SCHEMA


def build(chassis: Chassis, keep_logs: timedelta | None = None) -> Service:
    duties: list[Duty] = [
        lambda term: Packer(chassis, term).run(),
        lambda term: Deleter(chassis, term).run(),
        lambda term: chores.repeat(chassis, "drafts", chassis.blobs.drop_abandoned_drafts),
    ]
    if keep_logs:
        duties.append(lambda term: Retention(chassis, keep_logs, term).run())
    return Service(
        endpoints=[Endpoint.of(logs_pb2, LogApi(chassis)), Endpoint.of(agent_pb2, AgentApi(chassis))],
        schema=SCHEMA,
        duties=duties,
    )
