"""Puts the proxy service together."""

import importlib

from moorage.api.proxy.envoy import discovery_pb2, loads_pb2, metrics_pb2, waiting_pb2
from moorage.api.proxy.v1 import agent_pb2, gateways_pb2, traffic_pb2, tunnels_pb2
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_proxy import census
from moorage_proxy.api.envoys import EnvoyApi
from moorage_proxy.api.gateways import GatewayApi
from moorage_proxy.api.traffic import TrafficApi
from moorage_proxy.api.tunnels import AgentApi, TunnelApi
from moorage_proxy.gateways.renewer import Renewer
from moorage_proxy.policy import Policy
from moorage_proxy.relay import Relay
from moorage_proxy.scaler import Scaler
from moorage_proxy.steering.envoys import Envoys
from moorage_proxy.steering.reporter import Reporter
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.switchboard import Switchboard
from moorage_proxy.tables import SCHEMA
from moorage_proxy.tally import Tally


def build(chassis: Chassis, policy: Policy) -> Service:
    if policy.is_replicated:  # now, and not when it has to take over
        importlib.import_module("moorage_proxy.resources.rendering")
    switchboard, surveyor, envoys = Switchboard(chassis), Surveyor(chassis), Envoys(chassis, policy)
    tally, leader = Tally(envoys), chassis.office  # what Envoys report is in the memory of the leader alone
    for_envoys = EnvoyApi(chassis, surveyor, envoys, tally, policy)
    return Service(
        endpoints=[
            Endpoint.of(tunnels_pb2, TunnelApi(chassis, switchboard)),
            Endpoint.of(agent_pb2, AgentApi(chassis, switchboard), switchboard),
            Endpoint.of(traffic_pb2, TrafficApi(chassis, surveyor, envoys, tally, policy), leader),
            Endpoint.of(gateways_pb2, GatewayApi(chassis, surveyor, envoys, policy), leader),
            *(Endpoint.of(proto, for_envoys, leader) for proto in (discovery_pb2, loads_pb2, metrics_pb2, waiting_pb2)),
        ],
        schema=SCHEMA,
        background=[surveyor.run, Relay(chassis, surveyor, switchboard, policy.relay).run],
        duties=[
            lambda term: Reporter(chassis, surveyor, envoys).run(),
            lambda term: Scaler(chassis, surveyor, tally).run(),
            lambda term: Renewer(chassis, surveyor, envoys, policy, term).run(),
        ],
        census=lambda: census.count(surveyor, tally),
    )
