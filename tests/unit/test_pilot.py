"""A new leader of proxy, and an Envoy that was with the old one."""

import asyncio
from contextlib import aclosing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from moorage.api.jobs.v1.internal_pb2 import ReplicaRecord, ServiceRecord
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.api.proxy.envoy.discovery_pb2 import DeltaDiscoveryRequest
from moorage.api.proxy.envoy.node_pb2 import Node
from moorage_chassis.envoy.credentials import OWN_ENVOY
from moorage_chassis.wakeups import Wakeups
from moorage_proxy.landscape import PORT_CHECK, Landscape, Members, check_name, sites_of
from moorage_proxy.policy import Limits
from moorage_proxy.steering.envoys import Envoy
from moorage_proxy.steering.pilot import Pilot
from moorage_proxy.steering.snapshot import Kind

OPEN, CLOSED, UNPROVEN = REPLICAS = [
    ReplicaRecord(attempt_id=name, phase=ReplicaPhase.serving, health={"outer_address": "10.0.0.1", "port": 8000})
    for name in ("open", "closed", "unproven")
]
SITES = sites_of([ServiceRecord(id="web", project="main", name="web", replicas=REPLICAS)], ())
LANDSCAPE = Landscape(SITES, (), Members((), (("main", ()),), ()), {}, frozenset(), 0)
MINUTE = timedelta(minutes=1)


async def first_response(envoy, first, *more_endpoints):
    chassis = SimpleNamespace(db=SimpleNamespace(wakeups=Wakeups()), wiring=SimpleNamespace(service_key="key"))
    policy = SimpleNamespace(limits=Limits(1024, MINUTE, MINUTE, MINUTE), is_replicated=True)

    async def requests():
        yield DeltaDiscoveryRequest(type_url=Kind.LISTENER)
        names = [*SITES["web"].clusters, *more_endpoints]
        yield DeltaDiscoveryRequest(type_url=Kind.ENDPOINTS, resource_names_subscribe=names)
        await asyncio.Event().wait()

    pilot = Pilot(chassis, SimpleNamespace(landscape=LANDSCAPE), policy, envoy)
    async with aclosing(pilot.responses(first, requests())) as responses:
        return await anext(responses)


async def first_snapshot(clusters, reported):
    """What a new leader aims at, for an Envoy that has these clusters."""
    envoy = Envoy(OWN_ENVOY, Node(), checks={check_name(each, PORT_CHECK): passes for each, passes in reported})
    versions = {name: cluster.version for name, cluster in clusters.items()}
    await first_response(envoy, DeltaDiscoveryRequest(type_url=Kind.CLUSTER, initial_resource_versions=versions))
    return envoy.session.snapshot


@pytest.mark.filterwarnings("ignore::DeprecationWarning:envoy_data_plane")
def test_an_envoy_keeps_its_ways_to_replicas_until_it_reports_otherwise():
    old = asyncio.run(first_snapshot({}, [(OPEN, True), (CLOSED, False)]))
    assert old.tunnelled == {"closed", "unproven"}

    unreported = asyncio.run(first_snapshot(old.resources[Kind.CLUSTER], []))
    assert unreported.tunnelled == old.tunnelled
    assert unreported.resources == old.resources

    reported = asyncio.run(first_snapshot(old.resources[Kind.CLUSTER], [(OPEN, False), (CLOSED, True)]))
    assert reported.tunnelled == {"open", "unproven"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:envoy_data_plane")
def test_an_envoy_that_was_left_with_warming_clusters_gets_their_endpoints_without_asking_for_clusters():
    first = DeltaDiscoveryRequest(type_url=Kind.LISTENER)
    response = asyncio.run(first_response(Envoy(OWN_ENVOY, Node()), first, "of-a-stopped-service"))
    assert response.type_url == Kind.ENDPOINTS
    assert {each.name for each in response.resources} == set(SITES["web"].clusters)
    assert response.removed_resources == ["of-a-stopped-service"]
