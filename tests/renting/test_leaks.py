"""Faults between a request and its record. After each, the cloud's ledger must agree with the records."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.instances.v1.spec_pb2 import FleetSpec, Renting
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.home import is_locked
from tests.support.aws.cloud import HANG_UP, Fault
from tests.support.installation import attempt_of
from tests.support.waiting import PATIENCE, until

CHANGES = {
    "AllocateAddress", "AssociateAddress", "AttachVolume", "AuthorizeSecurityGroupEgress",
    "AuthorizeSecurityGroupIngress", "CancelSpotInstanceRequests", "CreatePlacementGroup", "CreateSecurityGroup",
    "CreateVolume", "DeletePlacementGroup", "DeleteVolume", "DetachVolume", "ReleaseAddress", "RunInstances",
    "TerminateInstances",
}  # fmt: skip


class Killer:
    """Kills the server before the first call of each kind, and after the next. The caller never gets that answer."""

    def __init__(self, lab):
        self._lab, self._lock, self._is_dead = lab, threading.Lock(), False
        self.done = set()
        lab.cloud.before = lambda action, _: self._strike("before", action)
        lab.cloud.after = lambda action, _: self._strike("after", action)

    def outlast(self, work):
        """Starts the server again after each death, until `work` has returned."""
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(work)
            while not result.done() or self._is_dead:
                with self._lock:
                    was_dead, self._is_dead = self._is_dead, False
                if was_dead:  # this start may be killed too
                    self._lab.cli("up", "--detach", code=None)
                time.sleep(0.02)
            return result.result()

    def _strike(self, moment, action):
        # A call that only reads has the same effect, none, whichever side of it the kill is on.
        with self._lock:
            if (moment, action) in self.done or (moment == "after" and action not in CHANGES):
                return
            if is_locked(self._lab.home / "server.pid"):
                self.done.add((moment, action))
                self._lab.kill("server")
                self._is_dead = True
            elif moment == "after":  # a call beside this one has had it killed, and this one will not be repeated
                self.done.add((moment, action))
        raise Fault(HANG_UP)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_kill_before_and_after_each_cloud_call_leaks_nothing(own_aws):
    aws = own_aws().up()
    assert not aws.hosts()  # a client rides out long outages only once the server has answered
    client, killer = aws.client, Killer(aws)
    renting = Renting(max=1, venue={"instance_types": ["p5.48xlarge"], "spot_policy": "SPOT_POLICY_SPOT"})
    task = aws.task(
        "echo once >> /mnt/starts", "echo kept > data/file", volumes=["data:/workflow/data"], fleets=["big"]
    )

    def wait_for(condition):
        while not condition():
            time.sleep(0.2)

    def story():
        volume = client.volumes.apply(VolumeSpec(name="data", backend="aws", region="us-east-1", size=1))
        client.fleets.apply(FleetSpec(name="big", blocks=1, cluster=True, renting=renting))
        run = client.wait(client.apply(task).id)
        wait_for(lambda: not client.volumes.get(volume.id).uses)
        client.volumes.delete(volume.id)
        client.fleets.delete("big")
        wait_for(lambda: not (list(client.fleets) or list(client.volumes)))
        return run

    run = killer.outlast(story)

    assert (run.status, (aws.shared / "starts").read_text()) == (RunStatus.done, "once\n")
    assert killer.done == {("before", each) for each in aws.cloud.calls} | {("after", each) for each in CHANGES}
    assert len(aws.cloud.vms) == 1
    assert not aws.cloud.ledger()
    assert "has no record" not in (aws.home / "logs/server.log").read_text()  # no sweep had to mend anything


@pytest.mark.parametrize(("code", "status"), [("InternalError", 500), (HANG_UP, 0)])
def test_a_create_that_succeeds_and_answers_with_an_error_makes_one_thing(aws, code, status):
    aws.cloud.boots = False
    for action in ("RunInstances", "CreateVolume"):
        aws.cloud.fail(action, code, status, times=2, after=True)
    aws.cloud.lag = 0.8

    volume = aws.volume()
    aws.submit("true")

    (host,) = until(lambda: [host for host in aws.hosts() if host.machine_id], "its record")
    assert aws.cloud.ledger() == {("machine", host.machine_id), ("disk", volume.disk_id)}


def test_an_ambiguous_answer_is_settled_before_the_next_try(aws):
    aws.cloud.boots, aws.cloud.lag = False, 0.8
    aws.cloud.fail("RunInstances", "InternalError", 500, after=True)
    aws.cloud.fail(
        "RunInstances",
        "InvalidParameterValue",
        when=lambda _: len(aws.cloud.vms) == 1 and aws.cloud.calls.count("RunInstances") == 2,
    )

    aws.submit("true")

    until(lambda: len(aws.cloud.vms) == 2, "the next try")
    until(lambda: len(aws.cloud.live_vms()) == 1, "the end of the first")
    assert aws.cloud.live_vms() == aws.cloud.vms[1:]


def test_lagging_lists_and_throttling_only_delay_a_run(aws):
    aws.cloud.lag = 0.8
    aws.cloud.fail("*", "RequestLimitExceeded", 503, times=None, when=lambda _: len(aws.cloud.calls) % 3 == 0)
    aws.cloud.fail("RunInstances", "RequestLimitExceeded", 503, times=5)

    run, _ = aws.finish("true", instance_types=["p5.48xlarge"], spot_policy="spot", idle_duration=0)

    assert run.status == RunStatus.done
    until(lambda: not aws.hosts(), "the end of its machine")
    assert (len(aws.cloud.vms), aws.cloud.ledger()) == (1, set())


def test_with_expired_credentials_a_machine_stays_terminating_and_says_why(aws):
    aws.cloud.boots = False
    run = aws.submit("true")
    until(lambda: [host for host in aws.hosts() if host.machine_id], "a machine")
    aws.cloud.expired = True

    aws.client.stop(run.id)

    until(lambda: "expired" in (host := aws.hosts()[0]).problem and host.status == InstanceStatus.terminating, "that")
    assert len(aws.cloud.live_vms()) == 1
    assert "the credentials have expired" in aws.cli("fleet").err
    assert "the credentials have expired" in aws.cli("sweep", code=1).err
    assert "the credentials have expired" in aws.finish("true")[0].status_message


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("ending", ["stop", "fleet"])
def test_a_stop_or_a_deleted_fleet_during_a_create_leaves_nothing(aws, moment, ending):
    reached, go_on = threading.Event(), threading.Event()

    def hold(action, params):
        if action == "RunInstances":
            reached.set()
            go_on.wait(PATIENCE)

    aws.cloud.boots = False
    setattr(aws.cloud, moment, hold)
    aws.client.fleets.apply(FleetSpec(name="pool", blocks=1, cluster=True, renting=Renting(max=2)))
    run = aws.submit("true", fleets=["pool"], nodes=2)
    assert reached.wait(PATIENCE)

    aws.client.stop(run.id) if ending == "stop" else aws.client.fleets.delete("pool")
    run = aws.wait(run)
    go_on.set()

    assert run.status == {"stop": RunStatus.terminated, "fleet": RunStatus.failed}[ending]
    assert not attempt_of(run).HasField("start_time")
    assert not aws.settle()
    assert [vm.state for vm in aws.cloud.vms] == ["terminated"]


def test_a_fleet_deleted_during_submits_leaves_nothing(aws):
    aws.cloud.boots = False
    for delay in (0, 0.01, 0.03, 0.1):
        fleet = aws.client.fleets.apply(FleetSpec(blocks=1, renting=Renting(max=3)))
        runs = [aws.submit("true", fleets=[fleet.name]) for _ in range(3)]
        time.sleep(delay)
        aws.client.fleets.delete(fleet.id)
        assert [aws.wait(run).status for run in runs] == [RunStatus.failed] * 3
    assert not aws.settle()


def leaks_told(aws):
    events = aws.client.ledger.events(EventFilter(kinds=["backend"]))
    return " ".join(event.message for event in events if event.occasion == Occasion.leak)


def test_a_sweep_removes_its_own_strays_reports_disks_and_leaves_another_installations_alone(aws):
    aws.cloud.boots, ec2 = False, aws.cloud.client("ec2", "us-east-1")
    aws.submit("true")
    volume, lost = aws.volume(), aws.volume("lost")
    (model,) = until(aws.cloud.live_vms, "a machine")
    ours = {**model.tags, "moorage:token": "forgotten"}

    def tagged(kind, tags):
        return [{"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}]

    def launch(tags):
        like = model.params
        disk = {"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 100}}
        interface = {"DeviceIndex": 0, **{key: like["NetworkInterfaces"][0][key] for key in ("SubnetId", "Groups")}}
        machine = {"ImageId": like["ImageId"], "InstanceType": model.type, "MinCount": 1, "MaxCount": 1}
        parts = {
            "BlockDeviceMappings": [disk],
            "NetworkInterfaces": [interface],
            "TagSpecifications": tagged("instance", tags),
        }
        return "machine", ec2.run_instances(**machine, **parts)["Instances"][0]["InstanceId"]

    address = ec2.allocate_address(Domain="vpc", TagSpecifications=tagged("elastic-ip", ours))["AllocationId"]
    ec2.create_placement_group(GroupName="old", Strategy="cluster", TagSpecifications=tagged("placement-group", ours))
    disk = ec2.create_volume(AvailabilityZone="us-east-1a", Size=7, TagSpecifications=tagged("volume", ours))[
        "VolumeId"
    ]
    strays = {launch(ours), ("address", address), ("placement group", "old")}
    aws.foreign |= {launch({**ours, "moorage:installation": "another"}), launch({"Name": "theirs"}), ("disk", disk)}
    ec2.delete_volume(VolumeId=lost.disk_id)
    before = aws.cloud.ledger()

    report = until(lambda: lost.disk_id in (out := aws.cli("sweep", "--dry-run").out) and out, "the missing disk")
    assert aws.cloud.ledger() == before
    assert len(report.splitlines()) == 1 + 5
    assert all(name in report for _, name in {*strays, ("disk", disk)})
    assert disk in aws.cli("backend", "delete", "aws", "-y", code=1).out
    aws.cli("sweep")

    assert aws.cloud.ledger() == before - strays
    until(lambda: all(name in leaks_told(aws) for _, name in {*strays, ("disk", disk)}), "an event for each leak")
    assert [each.status for each in aws.client.volumes] == [volume.status, VolumeStatus.failed]
    aws.empty()
    ec2.terminate_instances(InstanceIds=[name for kind, name in aws.foreign if kind == "machine"])
    ec2.delete_volume(VolumeId=disk)
    aws.foreign.clear()


def test_a_machine_that_never_reports_is_given_up_and_the_timer_sweeps(own_aws):
    aws = own_aws(provisioning_timeout=2, sweep_interval=1).up()
    aws.cloud.boots, ec2 = False, aws.cloud.client("ec2", "eu-west-1")

    run, _ = aws.finish("true")

    assert "2 machines started and never reported" in run.status_message
    assert len(aws.cloud.vms) == 2
    tags = [{"Key": key, "Value": value} for key, value in aws.cloud.vms[0].tags.items()]
    ec2.allocate_address(Domain="vpc", TagSpecifications=[{"ResourceType": "elastic-ip", "Tags": tags}])
    until(lambda: not aws.cloud.ledger(), "the sweep")
