"""The decisions about services: rollouts, scaling, statistics and the order of xDS."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api.jobs.v1.internal_pb2 import GroupState
from moorage.api.jobs.v1.service_spec_pb2 import Replicas, Scaling, ScalingMetric
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase as Phase
from moorage.api.proxy.envoy.discovery_pb2 import DeltaDiscoveryRequest
from moorage.api.proxy.envoy.metrics_pb2 import Histogram
from moorage.wire.times import timestamp
from moorage_chassis.envoy.credentials import credential_for, envoy_of
from moorage_chassis.envoy.names import LATENCY_BOUNDS_MS
from moorage_jobs.deploying.rollout import Member, next_steps
from moorage_proxy.autoscaling import Load, desired_count
from moorage_proxy.stats import Stats
from moorage_proxy.steering.session import Session
from moorage_proxy.steering.snapshot import Kind, Resource, Snapshot

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def test_scale_in_takes_outdated_then_starting_then_unregistered_then_the_newest_serving():
    phases = (Phase.serving, Phase.serving, Phase.ready, Phase.unready, Phase.starting, Phase.queued)
    members = [Member(number, phase, True, phase >= Phase.ready) for number, phase in enumerate(phases)]
    assert next_steps(members, 1).retire == [5, 4, 3, 2, 1]
    assert next_steps([*members[:2], Member(9, Phase.serving, False, True)], 2) == (0, [9])


def test_an_old_replica_that_has_worked_stays_until_its_successor_serves_or_needs_its_room():
    for phase in (Phase.unready, Phase.ready):
        assert next_steps([Member(0, phase, False, True)], 1) == (1, [])
    assert next_steps([Member(0, Phase.unready, False, False)], 1) == (1, [0])
    sick = Member(0, Phase.unready, False, True)
    assert next_steps([sick, Member(1, Phase.serving, True, True)], 1) == (0, [0])
    assert next_steps([sick, Member(1, Phase.queued, True, False)], 1, has_no_room=True) == (0, [0])


@given(st.integers(1, 6), st.integers(0, 2), st.randoms(use_true_random=False))
def test_a_rollout_ends_and_keeps_within_its_surge_and_what_may_be_unavailable(desired, unavailable, chance):
    members = {number: Member(number, Phase.serving, False, True) for number in range(desired)}
    room = desired + (not unavailable)
    for turn in range(desired, 2000):
        is_stuck = len(members) > room and any(each.phase == Phase.queued for each in members.values())
        steps = next_steps(list(members.values()), desired, unavailable, has_no_room=is_stuck)
        members |= {number: members[number]._replace(phase=Phase.draining) for number in steps.retire}
        members |= {
            turn * 10 + each: Member(turn * 10 + each, Phase.queued, True, False) for each in range(steps.start)
        }
        serving = [each for each in members.values() if each.phase == Phase.serving]
        assert len(serving) >= desired - unavailable
        assert len(members) <= desired + 1 or not any(not each.is_current for each in serving)
        if not (moving := [each for each in members.values() if each.phase != Phase.serving]):
            break
        chosen, placed = chance.choice(moving), sum(each.phase != Phase.queued for each in members.values())
        if chosen.phase == Phase.draining:
            del members[chosen.number]
        elif chosen.phase != Phase.queued or placed < room:
            members[chosen.number] = chosen._replace(phase=chosen.phase + 1)
    assert [(each.phase, each.is_current) for each in members.values()] == [(Phase.serving, True)] * desired


@pytest.mark.parametrize(
    ("desired", "load", "minutes", "expected"),
    [
        (1, Load(21, 0, 0, True), 5, 3),
        (1, Load(20, 0, 0, True), 5, 2),
        (1, Load(999, 0, 0, True), 5, 4),
        (1, Load(21, 0, 0, True), 4, 1),
        (0, Load(21, 0, 0, False), 0, 3),
        (3, Load(1, 0, 0, True), 9, 3),
        (3, Load(1, 0, 0, True), 10, 1),
        (3, Load(0, 0, 0, True), 10, 0),
        (3, Load(0, 0, 0, False), 10, 3),
        (1, Load(0, 0, 1, True), 10, 1),
    ],
)
def test_the_count_is_the_load_over_the_target_once_the_delay_has_passed(desired, load, minutes, expected):
    replicas = Replicas(max=4, scaling=Scaling(metric=ScalingMetric.SCALING_METRIC_RPS, target=10))
    group = GroupState(replicas=replicas, desired=desired, scale_time=timestamp(NOW))
    assert desired_count(group, load, NOW + timedelta(minutes=minutes)) == expected


def test_windows_hold_their_own_seconds_and_a_gap_in_the_reports_is_known():
    stats = Stats()
    for second in range(1, 401):
        stats.note_report(second)
        stats.count("web", second, requests=2, busy=3)
    buckets = [{"cumulative_count": 90 * (bound >= 20) + 10 * (bound >= 1000)} for bound in LATENCY_BOUNDS_MS]
    stats.time("web", 400, Histogram(sample_count=100, sample_sum=10_000, bucket=buckets))
    windows = stats.windows("web", 400.5)
    assert [(each.requests, each.rps, each.concurrency) for each in windows] == [(60, 2, 3), (120, 2, 3), (600, 2, 3)]
    latency = windows[0].latency
    assert (latency.mean, 15 < latency.p50 <= 20, 700 < latency.p95 < latency.p99 <= 1000) == (100, True, True)
    assert (stats.covers(300, 401), stats.covers(300, 420)) == (True, False)
    stats.note_report(420)
    assert not stats.covers(30, 421)


def test_an_envoys_credential_names_it_and_cannot_be_bent_to_another():
    credential = credential_for("abc", b"key")
    assert envoy_of(credential, b"key") == "abc"
    for forged in (credential.replace("abc", "own", 1), "envoy.", "envoy.abc.\ud800", credential_for("abc", b"other")):
        assert envoy_of(forged, b"key") == ""


def snapshot(version, *, cold=False):
    made = Snapshot(cold=frozenset(["web"] * cold))
    for resource in (
        Resource(Kind.CLUSTER, "web", "1", b"", ((Kind.ENDPOINTS, "web"),)),
        Resource(Kind.ENDPOINTS, "web", version, b""),
        Resource(Kind.LISTENER, "paths", "1", b"", ((Kind.ROUTES, "paths"),)),
        Resource(Kind.ROUTES, "paths", version, b""),
    ):
        made.resources[resource.kind][resource.name] = resource
    return made


def converse(session, aim):
    """Plays an Envoy that accepts all. Returns the kinds that it was sent."""
    session.aim_at(aim)
    kinds = []
    while response := session.next_response():
        kinds.append(kind := Kind(response.type_url))
        session.receive(DeltaDiscoveryRequest(type_url=kind, response_nonce=response.nonce))
        for needed, name in (need for each in response.resources for need in aim.resources[kind][each.name].needs):
            assert session.next_response() is None
            assert not session.is_settled
            session.receive(DeltaDiscoveryRequest(type_url=needed, resource_names_subscribe=[name]))
    assert session.is_settled
    return kinds


def test_a_route_never_leads_to_what_envoy_lacks():
    session = Session()
    assert converse(session, snapshot("1", cold=True)) == [Kind.CLUSTER, Kind.ENDPOINTS, Kind.LISTENER, Kind.ROUTES]
    assert converse(session, snapshot("2")) == [Kind.ENDPOINTS, Kind.ROUTES]
    assert converse(session, snapshot("3", cold=True)) == [Kind.ROUTES, Kind.ENDPOINTS]
    assert converse(session, Snapshot()) == [Kind.LISTENER, Kind.CLUSTER]


def test_an_envoy_that_is_back_is_sent_only_what_has_changed():
    session = Session()
    for kind, name, version in (
        (Kind.CLUSTER, "web", "1"),
        (Kind.ENDPOINTS, "web", "1"),
        (Kind.LISTENER, "paths", "1"),
        (Kind.ROUTES, "paths", "2"),
    ):
        session.receive(
            DeltaDiscoveryRequest(
                type_url=kind, resource_names_subscribe=[name], initial_resource_versions={name: version}
            )
        )
    assert converse(session, snapshot("2")) == [Kind.ENDPOINTS]
