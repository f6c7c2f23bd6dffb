"""Fleets of rented machines, and clusters."""

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus
from tests.support.aws.cloud import Fault
from tests.support.waiting import until


def test_a_fleet_rents_its_target_refills_its_minimum_and_is_updated_in_place(aws):
    keys = {"type": "fleet", "name": "pool", "idle_duration": "off", "blocks": 2, "env": {"POOL": "yes"}}

    applied = aws.apply(**keys, nodes={"min": 1, "target": 2, "max": 2})

    assert "Rent now 2 machines" in " ".join(applied.err.split())
    assert [(host.name, host.blocks) for host in aws.settle()] == [("pool-0", 2), ("pool-1", 2)]
    gate, wait = aws.gate()
    runs = [aws.submit("echo $POOL", wait) for _ in range(5)]
    for run in runs[:4]:
        aws.await_output(run, "yes")
    until(lambda: "as many machines as its `nodes` allows" in aws.client.get(runs[4].id).status_message, "the reason")
    gate.touch()
    assert [aws.wait(run).status for run in runs] == [RunStatus.done] * 5
    assert len(aws.cloud.vms) == 2

    aws.apply(**{**keys, "idle_duration": 0}, nodes="1..2")
    until(lambda: len(aws.cloud.live_vms()) == 1, "the end of the idle machine above `min`")

    moved = aws.apply(**keys, nodes="1..2", regions=["eu-west-1"])
    assert "Remove" in moved.err
    assert [host.rental.offer.region for host in aws.settle()] == ["eu-west-1"]

    aws.cloud.boots = False
    aws.cloud.live_vms()[0].terminate()
    until(lambda: len(aws.cloud.vms) == 4, "the refill")
    assert "Terminated" in aws.cli("fleet", "delete", "pool", "-y").err
    assert not aws.cloud.ledger()


def test_a_run_that_a_full_fleet_cannot_serve_does_not_wait_for_ever(aws):
    aws.apply(type="fleet", name="pool", nodes={"min": 0, "target": 1, "max": 1})
    (small,) = aws.cloud.vms

    large, _ = aws.finish("true", instance_types=["m5.xlarge"])

    assert (large.status, large.jobs[0].attempt.placement.fleet, small.state) == (RunStatus.done, "pool", "terminated")
    aws.apply(type="fleet", name="pool", nodes=1)
    refused, _ = aws.finish("true", instance_types=["m5.large"], fleets=["pool"])
    assert "the `nodes` of the fleet `pool` leave no room" in refused.status_message


def test_a_cluster_is_released_whole_when_a_later_node_cannot_be_had(aws):
    def sell_out_the_third(action, params):
        if action == "RunInstances" and aws.cloud.calls.count(action) == 3:
            raise Fault("InsufficientInstanceCapacity", 500)

    aws.cloud.before = sell_out_the_third

    run, output = aws.finish('echo "$DSTACK_NODES_IPS"', nodes=3)

    nodes = [aws.vm_of(run, job) for job in range(3)]
    assert (run.status, output.split()) == (RunStatus.done, [vm.address for vm in nodes])
    assert {(vm.zone, vm.group) for vm in nodes} == {("us-east-1b", nodes[0].group)}
    assert len(aws.settle()) == 3
    abandoned = [vm for vm in aws.cloud.vms if vm not in nodes]
    assert {(vm.zone, vm.state) for vm in abandoned} == {("us-east-1a", "terminated")}
    assert ("placement group", abandoned[0].group) not in aws.cloud.ledger()


def test_when_the_first_node_cannot_be_had_the_others_end_with_that_reason(aws):
    aws.cloud.fail("RunInstances", "UnauthorizedOperation", 403, times=None)

    run, _ = aws.finish("true", nodes=3)

    assert {job.attempt.termination_reason for job in run.jobs} == {AttemptReason.failed_to_start_due_to_no_capacity}
    assert all("the credentials lack the permission" in job.attempt.status_message for job in run.jobs)
    assert aws.cloud.calls.count("RunInstances") == 2  # once in each region


def test_a_cluster_fleet_grows_beside_its_idle_machine_and_each_node_mounts_its_own_volume(aws):
    for rank in range(2):
        aws.volume(f"shard-{rank}", availability_zone="us-east-1a")
    aws.apply(type="fleet", name="ring", placement="cluster", nodes="1..2", availability_zones=["us-east-1a"])
    mount = {"name": "shard-${{ dstack.node_rank }}", "path": "/workflow/shard"}

    run, _ = aws.finish("echo $DSTACK_NODE_RANK > shard/rank", nodes=2, volumes=[mount])
    _, output = aws.finish("cat one/rank", volumes=["shard-1:/workflow/one"])

    assert (run.status, output) == (RunStatus.done, "1\n")
    first, second = aws.cloud.vms
    assert first.group == second.group != ""


def test_applying_a_fleet_again_while_it_boots_rents_its_new_target(aws):
    aws.cloud.boots, keys = False, {"type": "fleet", "name": "pool", "nodes": {"target": 2}, "flags": ["-d"]}
    aws.apply(**keys)
    until(lambda: len(aws.cloud.live_vms()) == 2, "the first machines")

    aws.apply(**keys, instance_types=["m5.xlarge"])

    until(lambda: [vm.type for vm in aws.cloud.live_vms()] == ["m5.xlarge"] * 2, "their replacements")
    aws.cli("fleet", "delete", "pool", "-y")
