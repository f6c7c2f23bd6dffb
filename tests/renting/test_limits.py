"""Quotas and budgets, judged by what the cloud has made."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.wire.times import as_datetime
from tests.support.waiting import until

HOUR = 3600
# Seconds, for the services' reaction and the cloud's together. It is wide, so that a busy machine fails no test.
REACTION = 30
ONE_GPU = {"resources": {"gpu": "A10G"}}


@pytest.fixture
def aws(aws):
    yield aws
    for run in aws.client.runs(active_only=True):  # first, or what waits would be rented for
        aws.client.stop(run.id, abort=True)
    for fleet in aws.client.fleets:
        aws.client.fleets.delete(fleet.id)
    for limit in aws.client.limits:
        aws.client.limits.delete(limit.spec.user)


def waiting_for(aws, runs, word):
    return [run for run in runs if word in aws.client.get(run.id).status_message]


def test_concurrent_submits_a_fleet_and_a_volume_share_one_quota(aws):
    aws.cloud.boots = False
    aws.client.limits.set("admin", gpus=2)

    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(aws.client.apply, [aws.task("true", **ONE_GPU) for _ in range(4)]))

    until(lambda: len(aws.cloud.vms) == 2, "two machines")
    held = aws.apply(type="fleet", name="gpu", nodes=1, code=1, **ONE_GPU)
    assert "the quota of the user `admin`, 2 GPUs" in held.err
    aws.client.limits.set(price=2.1)
    until(lambda: len(waiting_for(aws, runs, "is 2 GPUs, with 2 in use")) == 2, "the quota's name")
    aws.apply(type="fleet", name="pool", nodes=3, flags=["-d"], instance_types=["m5.large"], regions=["us-east-1"])
    until(lambda: "$2.10 an hour" in aws.client.fleets.get("pool").problem and len(aws.cloud.vms) == 3, "a third")
    refused = aws.apply(type="volume", name="data", backend="aws", region="us-east-1", size=100, code=1)
    assert "the quota of the project `main`" in refused.err
    assert ([vm.type for vm in aws.cloud.vms], aws.cloud.calls.count("CreateVolume")) == (
        ["g5.xlarge", "g5.xlarge", "m5.large"],
        0,
    )

    aws.client.limits.set(price=2.3)

    until(lambda: len(aws.cloud.live_vms()) == 5, "the rest of the fleet")
    assert sorted(map(aws.status, runs)) == ["provisioning"] * 2 + ["submitted"] * 2


def test_a_spent_budget_calls_off_what_boots_and_a_larger_one_rents_it_again(aws):
    aws.cloud.boots, place = False, {"instance_types": ["m5.large"], "availability_zones": ["us-east-1a"]}
    run = aws.submit("true", **place)
    until(aws.cloud.live_vms, "its machine")

    aws.client.limits.set(budget=0)

    until(lambda: waiting_for(aws, [run], "budget") and not aws.cloud.live_vms(), "the end of its machine")
    held = aws.apply(type="fleet", name="pool", nodes=1, instance_types=["c5.xlarge"], code=1).err
    assert "is spent. The server rents the rest once there is room" in held
    assert "is spent" in aws.apply(type="volume", name="data", backend="aws", region="us-east-1", size=1, code=1).err
    assert len(aws.cloud.vms) == 1

    aws.client.limits.set(budget=1000)

    until(lambda: sorted(vm.type for vm in aws.cloud.live_vms()) == ["c5.xlarge", "m5.large"], "both machines")


def test_an_idle_machine_makes_way_for_a_run_that_needs_its_part_of_a_quota(aws):
    aws.apply(type="fleet", name="pool", nodes={"min": 0, "target": 1, "max": 5}, idle_duration="off")
    aws.client.limits.set(price=1.05)
    aws.cloud.boots, beside = False, []
    aws.cloud.before = lambda action, _: action == "RunInstances" and beside.extend(aws.cloud.live_vms())

    aws.submit("true", **ONE_GPU)

    until(lambda: [vm.type for vm in aws.cloud.live_vms()] == ["g5.xlarge"], "the dearer machine")
    assert not beside


def test_a_budget_stops_spending_within_its_bound(aws):
    aws.apply(type="fleet", name="pool", nodes=2, instance_types=["m5.large"], regions=["us-east-1"])
    stubborn = aws.submit("trap '' TERM INT; echo on; while true; do sleep 0.1; done", stop_grace="1s")
    aws.await_output(stubborn, "on")
    per_second, grace, stop_grace = 0.2 / HOUR, 2, 1
    until(lambda: aws.client.limits.set(budget=1000).usage.rate == 0.2, "both machines in the ledger")
    budget = next(iter(aws.client.limits)).usage.month_cost + 2 * per_second
    before = aws.client.limits.set(budget=budget, stop_after=timedelta(seconds=grace)).usage.month_cost

    ended = aws.wait(stubborn)
    late = aws.submit("true")
    until(lambda: not aws.cloud.live_vms() and waiting_for(aws, [late], "budget"), "the end of both machines")
    limit = until(lambda: next((each for each in aws.client.limits if not each.usage.rate), None), "the last charge")

    overshoot = limit.usage.month_cost - max(budget, before)
    assert 0 < overshoot <= per_second * (REACTION + grace + stop_grace)
    assert (ended.status, len(aws.cloud.vms)) == (RunStatus.terminated, 2)
    assert "budget" in ended.status_message
    assert as_datetime(ended.finish_time) >= as_datetime(limit.stop_time)
    until(lambda: "budget" in aws.client.fleets.get("pool").problem, "the fleet's wait")
