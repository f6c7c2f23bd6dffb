"""Disks: who may have them, and how they come and go."""

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus
from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from tests.support.installation import attempt_of
from tests.support.waiting import until

MOUNT = ["data:/workflow/data"]


def test_one_jobs_end_detaches_no_disk_under_another_and_a_detaching_host_takes_no_job(aws):
    aws.volume()
    aws.apply(type="fleet", name="pool", nodes="0..1", blocks=2)
    gate, wait = aws.gate()
    reader = aws.submit("echo on", wait, "cat data/note", name="reader", volumes=MOUNT, stop_duration="4s")
    aws.await_output(reader, "on")

    writer, _ = aws.finish("echo hello > data/note", volumes=MOUNT, stop_duration=0)

    assert writer.status == RunStatus.done
    assert "is used by `reader`" in aws.cli("volume", "delete", "data", "-y", code=1).err
    assert "DetachVolume" not in aws.cloud.calls
    aws.cloud.stuck_detach, detaches = True, []
    aws.cloud.before = lambda action, params: action == "DetachVolume" and detaches.append(params["Force"])
    gate.touch()
    assert (aws.wait(reader).status, aws.output(reader)) == (RunStatus.done, "on\nhello\n")
    until(lambda: aws.client.volumes.get("data").attachment == Attachment.detaching, "the detach")

    later = aws.submit("true")

    until(lambda: attempt_of(aws.client.get(later.id)).HasField("placement"), "its placement")
    assert (detaches, aws.client.volumes.get("data").instance) == (["false", "true"], "")
    assert (aws.cloud.calls.count("AttachVolume"), len(aws.cloud.vms)) == (1, 1)


def test_a_run_rents_nothing_while_its_disk_is_in_use_and_takes_a_free_alternative(aws):
    aws.volume(), aws.volume("spare", region="eu-west-1")
    gate, wait = aws.gate()
    holder = aws.submit("echo on", wait, name="holder", volumes=MOUNT)
    follower = aws.submit("true", volumes=MOUNT)
    aws.await_output(holder, "on")

    either, _ = aws.finish("true", volumes=[{"name": ["data", "spare"], "path": "/workflow/data"}])

    assert (either.status, aws.vm_of(either).region) == (RunStatus.done, "eu-west-1")
    assert (aws.status(follower), len(aws.cloud.vms)) == ("submitted", 2)
    gate.touch()
    assert aws.wait(follower).status == RunStatus.done
    assert len(aws.cloud.vms) == 2
    elsewhere, _ = aws.finish("true", volumes=MOUNT, regions=["eu-west-1"])
    assert "`regions` rules out where its volumes are" in elsewhere.status_message


def test_an_adopted_disk_is_never_deleted_and_a_failed_attach_names_the_volume(aws):
    ec2 = aws.cloud.client("ec2", "us-east-1")
    disk = ec2.create_volume(AvailabilityZone="us-east-1c", Size=3)["VolumeId"]
    aws.foreign.add(("disk", disk))
    keys = {"type": "volume", "backend": "aws", "region": "us-east-1", "volume_id": disk}
    aws.apply(**keys, name="data")
    assert "is already the volume `data`" in aws.apply(**keys, name="again", code=1).err
    assert "has no disk vol-0123" in aws.apply(**{**keys, "volume_id": "vol-0123"}, name="typo", code=1).err
    aws.cloud.fail("AttachVolume", "UnauthorizedOperation", 403)

    run, _ = aws.finish("true", volumes=MOUNT)

    assert (attempt_of(run).termination_reason, aws.vm_of(run).zone) == (AttemptReason.volume_error, "us-east-1c")
    assert "The volume `data` cannot be attached: the credentials lack" in run.status_message
    assert "stays" in aws.cli("volume", "delete", "data", "-y").err
    aws.settle()
    ec2.delete_volume(VolumeId=disk)
    aws.foreign.clear()


def test_an_unused_volume_is_cleaned_up_and_only_that_key_can_change(aws):
    kept = aws.volume("kept")
    volume = aws.volume()

    assert (
        "another `size`" in aws.apply(type="volume", name="data", backend="aws", region="us-east-1", size=2, code=1).err
    )
    aws.volume(auto_cleanup_duration="2s")

    until(lambda: aws.client.volumes.get(volume.id).status == VolumeStatus.terminated, "the cleanup")
    assert aws.cloud.ledger() == {("disk", kept.disk_id)}
    refused = aws.apply(type="volume", backend="runpod", region="EU-RO-1", size=10, code=1).err
    assert "Moorage has volumes on aws, gcp, kubernetes, local, remote" in refused
    assert "`data` is not a volume" in aws.cli("apply", "-y", "-f", aws.task("true", volumes=MOUNT), code=1).err


def test_the_disk_of_a_failed_volume_cannot_be_adopted_while_that_volume_would_delete_it(aws):
    aws.cloud.fail("DescribeVolumes", "UnauthorizedOperation", 403, when=lambda _: "CreateVolume" in aws.cloud.calls)
    keys = {"type": "volume", "backend": "aws", "region": "us-east-1"}
    aws.apply(**keys, name="first", size=1, code=1)

    refusal = aws.apply(**keys, name="second", volume_id=aws.client.volumes.get("first").disk_id, code=1).err

    assert "is already the volume `first`" in refusal
