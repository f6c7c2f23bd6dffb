"""Runs that rent their machines."""

import json

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus
from tests.support.installation import attempt_of
from tests.support.serving import Served
from tests.support.waiting import until

BUSYBOX = "test/busybox:1"


def test_a_task_goes_from_no_machine_to_a_terminated_vm_and_the_next_reads_its_volume(aws):
    aws.cloud.has_docker, aws.cloud.before_user_data = True, lambda machine: machine.make_image(BUSYBOX)
    volume = aws.volume(availability_zone="us-east-1b")
    keys = {"image": BUSYBOX, "volumes": ["data:/data"], "idle_duration": 0, "tags": {"team": "vision"}}

    first = aws.cli("apply", "-y", "-f", aws.task("echo weights > /data/model", "echo saved", name="train", **keys))

    assert first.out == "saved\n"
    for phrase in ("a fleet of its own", "Asking for m5.large in aws us-east-1b", "Fetching its agent", "is done"):
        assert phrase in first.err
    (vm,) = aws.cloud.vms
    assert (vm.zone, vm.spot, vm.tags["team"]) == (volume.zone, False, "vision")
    until(lambda: not list(aws.client.fleets), "the end of the run's fleet")
    assert vm.state == "terminated"

    second, output = aws.finish("cat /data/model", "! touch /data/more", **{**keys, "volumes": ["data:/data:ro"]})

    assert (second.status, output.splitlines()[0]) == (RunStatus.done, "weights")
    assert aws.vm_of(second) is not vm


def test_an_idle_machine_is_reused_and_a_busy_one_is_not(aws):
    gate, wait = aws.gate()
    first, _ = aws.finish("true")
    holder = aws.submit("echo on", wait)
    aws.await_output(holder, "on")
    patient, eager = aws.submit("true", creation_policy="reuse"), aws.submit("true")

    assert aws.wait(eager).status == RunStatus.done
    assert aws.wait(patient).status == RunStatus.done  # on the machine that the other has left idle
    assert aws.vm_of(holder) is aws.vm_of(first)
    assert len(aws.cloud.vms) == 2
    assert "Still billing: 2 rented machines, at $0.2000 an hour" in aws.cli("down").err
    aws.up()
    gate.touch()
    assert aws.wait(holder).status == RunStatus.done


def test_refusals_move_on_at_once_zone_by_zone_and_are_remembered(aws):
    aws.cloud.boots = False
    aws.cloud.fail("RunInstances", "VcpuLimitExceeded")
    aws.cloud.fail("RunInstances", "InsufficientInstanceCapacity", 500)
    aws.cloud.fail_late()

    run = aws.submit("true", instance_types=["c5.xlarge"])

    until(aws.cloud.live_vms, "a machine")
    steps = "\n".join(step.message for step in aws.client.get(run.id).steps)
    assert [(vm.zone, vm.state) for vm in aws.cloud.vms] == [("eu-west-1b", "terminated"), ("eu-west-1c", "running")]
    for phrase in (
        "in aws us-east-1a: ",
        "VcpuLimitExceeded",
        "in aws eu-west-1a: ",
        "Server.InsufficientInstanceCapacity",
    ):
        assert phrase in steps
    assert "us-east-1b" not in steps
    assert "no quota" in aws.cli("offer", "--instance-type", "c5.xlarge").out


def test_a_run_that_nothing_can_be_rented_for_says_why(aws):
    aws.cloud.fail("RunInstances", "InsufficientInstanceCapacity", 500, times=None)

    sold_out = aws.cli("apply", "-y", "-f", aws.task("true", instance_types=["r5.xlarge"]), code=1).err
    too_dear, _ = aws.finish("true", resources={"gpu": "H100"}, max_price=2)
    retired, _ = aws.finish("true", instance_types=["t2.large"])

    assert "2 offers failed. The last: cannot have r5.xlarge in aws eu-west-1" in sold_out
    assert "1 by `spot_policy`, 1 by `max_price`" in too_dear.status_message
    assert "1 by `provisionable`" in retired.status_message
    assert attempt_of(too_dear).termination_reason == AttemptReason.failed_to_start_due_to_no_capacity
    assert not aws.cloud.vms


def test_a_reservation_fixes_the_type_and_the_zone(aws):
    aws.cloud.boots = False
    reservation = aws.cloud.reserve("us-east-1", "us-east-1c", "p5.48xlarge", block=True)

    aws.submit("true", reservation=reservation)
    unknown, _ = aws.finish("true", reservation="cr-0123456789abcdef0")

    (vm,) = until(aws.cloud.live_vms, "a machine")
    assert (vm.type, vm.zone, vm.reservation) == ("p5.48xlarge", "us-east-1c", reservation)
    assert "no backend has the reservation" in unknown.status_message


def test_a_spot_notice_reaches_the_job_as_its_signal_and_retry_resumes_it_elsewhere(aws):
    aws.volume()
    script = (
        "if [ -e ckpt/step ]; then cat ckpt/step; exit; fi",
        "trap 'echo resumed > ckpt/step; exit 0' TERM",
        "echo training; while :; do sleep 0.1; done",
    )
    keys = {"spot_policy": "spot", "stop_signal": "SIGTERM", "volumes": ["data:/workflow/ckpt"]}
    run = aws.submit(*script, retry={"on_events": ["interruption"]}, **keys)
    aws.await_output(run, "training")
    first = aws.vm_of(run)

    first.notify()

    run = aws.wait(run)
    assert (run.status, attempt_of(run).number, aws.output(run)) == (RunStatus.done, 2, "resumed\n")
    assert aws.vm_of(run) is not first
    until(lambda: first.state == "terminated", "the end of the first machine")


def test_silence_is_an_interruption_only_when_the_provider_says_so(aws):
    aws.apply(type="fleet", name="spots", nodes="0..3", spot_policy="spot", silence_limit="5s")
    runs = [aws.submit("echo on", "sleep 1000", fleets=["spots"]) for _ in range(3)]
    for run in runs:
        aws.await_output(run, "on")
    taken, cut, by_hand = map(aws.vm_of, runs)

    taken.interrupt()
    cut.machine.cut()
    aws.cloud.boots = False
    by_hand.terminate()  # its request then launches another, without tags

    reasons = [AttemptReason.Enum.Name(attempt_of(aws.wait(run)).termination_reason) for run in runs]
    assert reasons == ["interrupted_by_no_capacity", "instance_unreachable", "instance_unreachable"]
    assert not aws.settle()


def test_a_service_rents_for_each_replica_rolls_and_gives_all_back(aws):
    web = Served(aws, replicas=2, idle_duration=0).apply().ready()
    assert len(aws.cloud.vms) == 2
    assert {json.loads(each)["mark"] for each in web.apply(env=["MARK=b"]).ready().fetch(count=4)} == {"b"}
    aws.cli("stop", "-y", web.name)
    until(lambda: {vm.state for vm in aws.cloud.vms} == {"terminated"}, "the end of every machine")
