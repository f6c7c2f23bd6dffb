"""The contract on AWS, what the provider says without a call, and a machine that really boots."""

import subprocess
import sys
from dataclasses import replace

import pytest

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage_clouds.aws.provider import AWS
from moorage_clouds.contract import State
from moorage_clouds.errors import Denied
from tests.clouds.contract import Contract
from tests.clouds.harness import OWNER, Renter
from tests.support.aws.cloud import ACCOUNT, OTHER_ACCOUNT
from tests.support.aws.harness import REGION, AwsHarness, offer_of
from tests.support.lab import Lab
from tests.support.machines import PATH
from tests.support.waiting import until


class TestAws(Contract):
    pass


def test_only_connecting_loads_boto3():
    program = "import sys, moorage_clouds.aws.provider; print([name for name in sys.modules if 'boto' in name])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_current_families_are_rented_and_others_on_request():
    rented = "t3a.nano t4g.small m5.large c7i-flex.large r8g.metal-24xl g4dn.xlarge g5g.xlarge gr6.4xlarge g7e.2xlarge"
    rented += " p4de.24xlarge p5en.48xlarge p6-b300.48xlarge"
    others = "t2.small m4.large g3.4xlarge p3.2xlarge g4ad.xlarge g6f.large inf2.xlarge trn1.2xlarge mac2.metal m5"
    offers = map(offer_of, f"{rented} {others}".split())
    assert [offer.instance_type for offer in offers if AWS.rents(BackendSpec(), offer)] == rented.split()
    assert AWS.rents(BackendSpec(aws={"experimental_instance_types": ["I4i.large"]}), offer_of("i4i.large"))


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ({"regions": ["us-gov-west-1", "us-east-1a"]}, "regions[1]"),
        ({"credentials": {"access_key": {}}}, "credentials.access_key.id credentials.access_key.secret"),
        ({"credentials": {"from_environment": False}}, "credentials.from_environment"),
        ({"credentials": {"service_account": {}}}, "credentials.service_account"),
        ({"tags": {"AWS:a": "", "Name": "", "moorage:a": "", "ok": ""}}, "tags.AWS:a tags.Name tags.moorage:a"),
        ({"tags": {"": "a", "long": "x" * 257}}, "tags tags.long"),
        ({"tags": {f"key{number}": "" for number in range(47)}}, "tags"),
        ({"aws": {"vpc_name": "ml", "vpc_ids": {REGION: "vpc-0a1b2c3d"}}}, "aws.vpc_name"),
        ({"aws": {"vpc_ids": {"mars": "vpc-0a1b2c3d", REGION: "ml"}}}, "aws.vpc_ids.mars aws.vpc_ids.us-east-1"),
        ({"aws": {"no_default_vpcs": True, "subnet_ids": ["a"]}}, "aws.no_default_vpcs aws.subnet_ids[0]"),
        ({"aws": {"iam_instance_profile": "arn:aws:iam::1:instance-profile/a"}}, "aws.iam_instance_profile"),
        (
            {"aws": {"cpu_image": {"owner": "me", "user": "a b"}}},
            "aws.cpu_image.name aws.cpu_image.owner aws.cpu_image.user",
        ),
        ({"aws": {"nvidia_image": {"name": "ml-*", "owner": ACCOUNT}}}, "aws.nvidia_image.user"),
        ({"aws": {"experimental_instance_types": ["i4i"]}}, "aws.experimental_instance_types[0]"),
    ],
)
def test_bad_settings_are_named(spec, fields):
    assert [violation.field for violation in AWS.violations(BackendSpec(**spec))] == fields.split()


def test_the_servers_credentials_are_used_only_on_request(harness, monkeypatch):
    cloud = harness.cloud
    from_environment = BackendSpec(credentials={"from_environment": True}, regions=["eu-west-1"])
    with pytest.raises(Denied, match="no AWS credentials"):
        AWS.connect(from_environment, OWNER).account()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", cloud.other_creds["access_key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", cloud.other_creds["secret_key"])
    assert AWS.connect(from_environment, OWNER).account() == (OTHER_ACCOUNT, ["eu-west-1", REGION])
    assert AWS.connect(harness.spec, OWNER).account().id == ACCOUNT
    with pytest.raises(Denied, match="has no credentials"):
        AWS.connect(BackendSpec(), OWNER).account()
    monkeypatch.setenv("AWS_PROFILE", "missing")
    connected = AWS.connect(from_environment, OWNER)
    with pytest.raises(Denied, match="ProfileNotFound"):
        connected.account()


BOOT = """#!/usr/bin/env python3
import os, subprocess
subprocess.run(["crontab", "-"], input=b"@reboot touch /var/lib/started-again\\n", check=True)
print(os.getuid(), os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"])
"""


@pytest.fixture
def lab_harness(monkeypatch):
    lab = Lab()
    harness = AwsHarness(monkeypatch, lab)
    # This process is outside the lab's network.
    monkeypatch.setenv("AWS_ENDPOINT_URL", harness.cloud.client("ec2", REGION).meta.endpoint_url)
    yield harness
    try:
        harness.cloud.close()
    finally:
        lab.close()


@pytest.mark.lab
def test_in_a_lab_a_machine_boots_keeps_its_disk_and_hears_its_notice(lab_harness):
    cloud, renter = lab_harness.cloud, Renter(lab_harness)
    launch = replace(renter.plan(offer_of("m5.large", spot=True)), script=BOOT)
    renter.machines.create(launch)
    machine, (vm,) = renter.await_state(launch, State.RUNNING), cloud.vms
    user, metadata = until(lambda: vm.console().endswith("\n") and vm.console()).split()
    assert (user, machine.address) == ("0", vm.machine.address)
    assert vm.machine.sh("find /dev -type b") == ""

    disk = renter.attach(renter.make_disk(launch.zone), machine)
    vm.machine.sh(f"mkfs.ext4 -q {disk.device} && mkdir /var/data && mount {disk.device} /var/data")
    vm.machine.sh("echo kept >/var/data/file")
    vm.machine.spawn("/usr/local/sbin/shutdown", {"PATH": PATH}, None).wait()
    renter.await_state(launch, State.STOPPED)
    renter.machines.start(REGION, machine.id)
    renter.await_state(launch, State.RUNNING)
    until(vm.machine.file("var/lib/started-again").exists)
    assert vm.machine.sh(f"mount {disk.device} /var/data && cat /var/data/file") == "kept\n"

    renter.disks.detach(REGION, disk.id, machine.id, force=False)
    assert renter.disks.find(REGION, disk.id).machine_id == machine.id
    vm.machine.sh("umount /var/data")
    renter.await_disk(disk, lambda found: not found.machine_id)

    token = vm.machine.sh(f"curl -s -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' {metadata}/latest/api/token")
    ask = f"curl -s -w ' %{{http_code}}' {metadata}/latest/meta-data/spot/instance-action"
    ask_with_token = f"{ask} -H 'X-aws-ec2-metadata-token: {token}'"
    assert (vm.machine.sh(ask), vm.machine.sh(ask_with_token)) == (" 401", " 404")
    vm.notify()
    assert '"action": "stop"' in vm.machine.sh(ask_with_token)
    renter.clear()
    assert cloud.ledger() == {("disk", disk.id)}
