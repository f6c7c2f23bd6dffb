"""Rents two small machines and a 1 GB disk from the real AWS, with your own credentials. See docs/clouds.md."""

import os

import boto3
import pytest

from tests.support.installation import Installation
from tests.support.prices import COLUMNS, write_folder
from tests.support.stories import story_of_a_volume

REGION = os.environ.get("MOORAGE_TEST_AWS_REGION")
OWN = {name: value for name, value in os.environ.items() if name.startswith("AWS_") or name == "HOME"}


@pytest.mark.timeout(3600)
def test_a_volume_carries_a_file_between_two_real_machines(tmp_path, monkeypatch):
    moorage = Installation(tmp_path, local=False, catalog="prices")
    write_folder(moorage.home / "prices", aws=f"{COLUMNS}\nt3.large,{REGION},0.1,2,8,0,,,False,,,,x86\n")
    moorage.configure(
        projects=[{"name": "main", "backends": [{"type": "aws", "creds": {"type": "default"}, "regions": [REGION]}]}]
    )
    moorage.environment = {
        name: value for name, value in moorage.environment.items() if not name.startswith("AWS_")
    } | OWN
    monkeypatch.setenv("HOME", OWN["HOME"])
    print(f"\nIf this is cut short: MOORAGE_HOME={moorage.home} moorage fleet, and moorage volume")
    try:
        machines, disk = story_of_a_volume(moorage.up(), REGION)
        assert "agree" in moorage.cli("sweep", "--dry-run").err
    finally:
        moorage.close()

    ec2 = boto3.client("ec2", REGION)
    found = [
        each for group in ec2.describe_instances(InstanceIds=machines)["Reservations"] for each in group["Instances"]
    ]
    assert [each["State"]["Name"] for each in found] == ["terminated"] * 2
    assert not ec2.describe_volumes(Filters=[{"Name": "volume-id", "Values": [disk]}])["Volumes"]
