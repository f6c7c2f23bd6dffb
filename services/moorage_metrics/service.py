"""Puts the metrics service together."""

from moorage.api.metrics.v1 import agent_pb2, internal_pb2, metrics_pb2
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_metrics.api import AgentApi, InternalApi, MetricApi
from moorage_metrics.enforcer import Enforcer
from moorage_metrics.exporting.exporter import Exporter
from moorage_metrics.intake import Intake
from moorage_metrics.policy import Policy
from moorage_metrics.retention import Retention
from moorage_metrics.roster import Roster
from moorage_metrics.tables import SCHEMA


def build(chassis: Chassis, policy: Policy) -> Service:
    roster, intake = Roster(chassis), Intake(chassis, policy)
    return Service(
        endpoints=[
            Endpoint.of(metrics_pb2, MetricApi(chassis, policy, Exporter(chassis, policy, roster))),
            Endpoint.of(agent_pb2, AgentApi(chassis, intake)),
            Endpoint.of(internal_pb2, InternalApi(chassis, policy)),
        ],
        schema=SCHEMA,
        background=[roster.follow, intake.run],
        duties=[
            lambda term: Retention(chassis, policy, term).run(),
            lambda term: Enforcer(chassis, policy, roster).run(),
        ],
    )
