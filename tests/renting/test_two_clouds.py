"""A server that rents from AWS and GCP."""

from contextlib import closing

import pytest
import yaml

from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.support import prices
from tests.support.gcp.cloud import PROJECT, Cloud
from tests.support.gcp.project import ZONES
from tests.support.installation import attempt_of
from tests.support.renting import RentingLab
from tests.support.waiting import until

pytestmark = [pytest.mark.lab, pytest.mark.xdist_group("two clouds")]

# Each test has types of its own, since marks on offers outlast it.
AWS = f"""{prices.COLUMNS}
m5.large,us-east-1,0.04,2,8,0,,,True,,,,x86
m5.xlarge,us-east-1,0.08,4,16,0,,,True,,,,x86
"""
GCP = f"""{prices.COLUMNS}
e2-standard-2,us-central1-a,0.03,2,8,0,,,True,,,,x86
e2-standard-2,us-central1-b,0.03,2,8,0,,,True,,,,x86
e2-standard-4,us-central1-a,0.09,4,16,0,,,True,,,,x86
c4-standard-2,us-central1-a,0.10,2,8,0,,,False,,,,x86
n2-standard-2,us-central1-a,0.11,2,8,0,,,False,,,,x86
v5litepod-1,us-central1-a,1.2,24,48,1,v5litepod-1,16,False,,google,,x86
"""


@pytest.fixture(scope="module")
def _shared():
    with closing(RentingLab()) as lab:
        lab.gcp = Cloud(lab)
        lab.clouds.append(lab.gcp)
        lab.environment.update(lab.gcp.environment)
        prices.write_folder(lab.home / "prices", aws=AWS, gcp=GCP)
        lab.up()
        lab.write("gcp/key.json", lab.gcp.key())
        keys = {"type": "gcp", "project_id": PROJECT, "regions": ["us-central1"], "tpu": True}
        keys["creds"] = {"type": "service_account", "filename": "key.json"}
        done = lab.cli("backend", "set", "-f", lab.write("gcp/backend.yml", yaml.safe_dump(keys)))
        assert f"rents in the account {PROJECT}" in done.err
        yield lab


@pytest.fixture
def lab(_shared):
    """Afterwards both clouds must be empty."""
    yield _shared
    _shared.empty()


def start_training(lab, cpus):
    """It writes a checkpoint when it is told to stop, and the next attempt prints that."""
    checkpoint = f"/mnt/{lab.gate()[0].name}"
    run = lab.submit(
        f"if [ -e {checkpoint} ]; then cat {checkpoint}; exit; fi",
        f"trap 'echo resumed > {checkpoint}; exit 0' TERM",
        "echo training; while :; do sleep 0.1; done",
        resources={"cpu": cpus},
        spot_policy="spot",
        stop_signal="SIGTERM",
        retry={"on_events": ["interruption"]},
    )
    lab.await_output(run, "training")
    return run


def await_resumption(lab, run):
    run = lab.wait(run)
    assert (run.status, attempt_of(run).number, lab.output(run)) == (RunStatus.done, 2, "resumed\n")
    return run


def steps_of(lab, run):
    return "\n".join(step.message for step in lab.client.get(run.id).steps)


def test_a_run_takes_the_cheaper_cloud_and_resumes_on_the_other_once_that_is_sold_out(lab):
    run = start_training(lab, cpus=2)
    first = lab.vm_of(run)
    assert (first in lab.gcp.vms, first.type, first.spot) == (True, "e2-standard-2", True)

    lab.gcp.sold_out.update(ZONES)
    first.notify()

    second = lab.vm_of(await_resumption(lab, run))
    assert (second in lab.cloud.vms, second.type) == (True, "m5.large")
    for zone in ("us-central1-a", "us-central1-b"):
        assert f"in gcp {zone}: The zone '{zone}' does not have enough resources" in steps_of(lab, run)
    until(lambda: first.state == "deleted", "the end of the first machine")


def test_a_run_fails_over_from_a_sold_out_cloud_and_resumes_there_after_a_preemption(lab):
    lab.cloud.fail("RunInstances", "InsufficientInstanceCapacity", 500, times=None)
    run = start_training(lab, cpus=4)
    first = lab.vm_of(run)
    assert "Cannot have spot m5.xlarge in aws us-east-1a" in steps_of(lab, run)

    first.notify()

    second = lab.vm_of(await_resumption(lab, run))
    assert (first.type, second.type, second is first) == ("e2-standard-4", "e2-standard-4", False)


def test_a_clusters_machines_share_a_zone_and_a_placement_policy_that_goes_with_them(lab, monkeypatch):
    monkeypatch.setattr(lab.gcp, "boots", False)

    lab.submit("true", nodes=2, instance_types=["n2-standard-2"])

    until(lambda: len(lab.gcp.live_vms()) == 2, "two machines")
    (policy,) = lab.gcp.records("resourcePolicies")
    assert policy.body["groupPlacementPolicy"] == {"collocation": "COLLOCATED"}
    assert [(vm.zone, vm.body["resourcePolicies"]) for vm in lab.gcp.live_vms()] == [
        ("us-central1-a", [policy.path])
    ] * 2


def test_a_volume_goes_from_the_cheapest_vm_that_can_mount_it_to_a_tpu(lab):
    lab.volume(backend="gcp", region="us-central1", availability_zone="us-central1-a")
    keys = {"volumes": ["data:/workflow/data"], "idle_duration": 0}

    writer, _ = lab.finish("echo weights > data/model", **keys)
    commands = "cat data/model /dev/vfio/0", "echo $PJRT_DEVICE $MOORAGE_GPUS_NUM"
    reader, output = lab.finish(*commands, resources={"gpu": "tpu:v5litepod-1"}, **keys)

    assert (reader.status, output) == (RunStatus.done, "weights\nTPU 1\n"), reader.status_message
    assert [lab.vm_of(run).type for run in (writer, reader)] == ["n2-standard-2", "v5litepod-1"]
    until(lambda: not lab.settle(), "the end of the idle machines")
    assert "The clouds and the records agree" in lab.cli("sweep").err
