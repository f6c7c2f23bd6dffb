"""What the driver asks of AWS, beyond the contract."""

import base64
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage_clouds.contract import Kind, State, Thing, Wish
from moorage_clouds.errors import Denied, NoQuota, Refused, SoldOut, Unsure
from tests.clouds.harness import OWNER, Renter, entries, new_token
from tests.support.aws.cloud import HANG_UP, Fault
from tests.support.aws.ec2 import PAGE
from tests.support.aws.harness import REGION, offer_of, spec_of
from tests.support.aws.vpcs import make_vpc

ROOT = Path(__file__).parents[2]
SPOT = offer_of("m5.large", spot=True)


@pytest.fixture
def cloud(harness):
    return harness.cloud


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2", REGION)


@pytest.fixture
def renter(harness):
    return Renter(harness)


@pytest.fixture
def renter_with(harness):
    return lambda **fields: Renter(harness, spec=spec_of(harness.cloud.creds, **fields))


def tags_of(resource):
    return {tag["Key"]: tag["Value"] for tag in resource["Tags"]}


def sent(vm, pattern):
    return [value for key, value in vm.request.items() if re.fullmatch(pattern, key)]


def test_a_launch_is_encrypted_stops_at_shutdown_and_needs_tokens_for_metadata(cloud, renter_with):
    launch, _ = renter_with(aws={"iam_instance_profile": "trainer"}).rent(SPOT, disk=120)
    (vm,) = cloud.vms
    assert base64.b64decode(vm.request["UserData"]).decode() == launch.script
    expected = {
        "ClientToken": launch.token,
        "BlockDeviceMapping.1.Ebs.VolumeSize": "120",
        "BlockDeviceMapping.1.Ebs.VolumeType": "gp3",
        "BlockDeviceMapping.1.Ebs.Encrypted": "true",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
        "MetadataOptions.HttpTokens": "required",
        "IamInstanceProfile.Name": "trainer",
        "InstanceInitiatedShutdownBehavior": "stop",
        "InstanceMarketOptions.SpotOptions.SpotInstanceType": "persistent",
        "InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior": "stop",
    }
    assert {key: vm.request.get(key) for key in expected} == expected


def test_everything_is_tagged_and_moorages_own_tags_win(cloud, ec2, renter_with):
    renter = renter_with(tags={"team": "backend's"})
    wanted = {"team": "run's", "job": "train", "Name": "mine", "moorage:project": "theirs"}
    launch, machine = renter.rent(offer_of("p4d.24xlarge", spot=True), tags=wanted, group=new_token())
    renter.machines.equip(REGION, launch.token, machine.id)
    renter.disks.create(REGION, launch.zone, 10, disk_token := new_token(), "data", wanted, ClaimOptions())
    common = {
        "team": "backend's",
        "job": "train",
        "moorage:installation": OWNER.installation,
        "moorage:project": "main",
    }
    (vm,), (root, disk) = cloud.vms, ec2.describe_volumes()["Volumes"]
    (request,) = ec2.describe_spot_instance_requests()["SpotInstanceRequests"]
    (address,), (group,) = ec2.describe_addresses()["Addresses"], ec2.describe_placement_groups()["PlacementGroups"]
    assert vm.tags == {**common, "Name": "trainer", "moorage:token": launch.token}
    assert tags_of(root) == tags_of(request) == tags_of(address) == vm.tags
    assert "network-interface" in sent(vm, r"TagSpecification.\d.ResourceType")
    assert tags_of(group) == {**common, "Name": vm.group, "moorage:token": launch.group}
    assert tags_of(disk) == {**common, "Name": "data", "moorage:token": disk_token}
    assert (group["Strategy"], disk["VolumeType"], disk["Encrypted"]) == ("cluster", "gp3", True)


def test_the_newest_image_of_the_right_owner_is_booted(cloud, ec2, renter):
    for name in ("t3.micro", "t4g.micro", "g5.xlarge", "g5g.xlarge"):
        renter.rent(offer_of(name), disk=20)
    images = [ec2.describe_images(ImageIds=[vm.request["ImageId"]])["Images"][0]["Name"] for vm in cloud.vms]
    assert images == [
        "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260901",
        "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-20260901",
        "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20260901",
        "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20260901",
    ]
    assert [vm.request["BlockDeviceMapping.1.Ebs.VolumeSize"] for vm in cloud.vms] == ["20", "20", "75", "75"]


def test_an_image_of_ones_own_brings_its_user_device_and_size(cloud, ec2, renter_with):
    disks = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 150}}]
    *_, newest = (
        ec2.register_image(Name=f"ml-{n}", Architecture="x86_64", RootDeviceName="/dev/xvda", BlockDeviceMappings=disks)
        for n in range(PAGE + 1)
    )
    renter = renter_with(aws={"cpu_image": {"name": "ml-*", "user": "admin"}})
    launch, _ = renter.rent()
    assert renter.machines.survey(launch.wish)[1:3] == ("admin", 150)
    assert sent(cloud.vms[0], r"ImageId|.*DeviceName") == [newest["ImageId"], "/dev/xvda"]
    assert renter.machines.survey(Wish(offer_of("g5.xlarge"), 100)).user == "ubuntu"
    with pytest.raises(Refused, match="no arm64 image named `ml-"):
        renter.plan(offer_of("t4g.micro"))


def test_a_survey_knows_what_aws_would_refuse(cloud, renter):
    survey = renter.machines.survey(Wish(offer_of("t3.micro"), 100))
    assert (survey.zones, survey.groupable) == ([f"{REGION}{letter}" for letter in "abcdf"], False)
    assert renter.disks.zones(REGION)[-1] == "us-east-1e"
    for wish, phrase in (
        (Wish(offer_of("t3.micro"), 70_000), "65,536 GB"),
        (Wish(offer_of("m5.tiny"), 100), "has no m5.tiny"),
        (Wish(offer_of("g5g.xlarge", "eu-west-1"), 100), "no zone of eu-west-1"),
    ):
        with pytest.raises(Refused, match=phrase):
            renter.machines.survey(wish)
    assert all(action.startswith(("Describe", "Get")) for action in cloud.calls)
    cloud.calls.clear()
    renter.machines.survey(Wish(offer_of("t3.micro"), 50))
    assert cloud.calls == []


def test_subnets_are_chosen_by_vpc_route_and_list(cloud, ec2, renter_with):
    vpc, (_, also_public, private, isolated) = make_vpc(ec2, "ml")

    def zones(**settings):
        return "".join(zone[-1] for zone in renter_with(aws=settings).machines.survey(Wish(SPOT, 100)).zones)

    assert zones(vpc_name="ml") == "ab"
    assert zones(vpc_ids={REGION: vpc}, subnet_ids=[also_public, isolated]) == "b"
    assert zones(vpc_ids={"eu-west-1": vpc}, subnet_ids=[also_public]) == "abcdf"
    for settings, phrase in (
        ({"vpc_name": "m*"}, "has no VPC named"),
        ({"vpc_ids": {"eu-west-1": vpc}, "no_default_vpcs": True}, "names no VPC for us-east-1"),
        ({"vpc_name": "ml", "subnet_ids": [isolated]}, "no subnet among `subnet_ids`"),
        ({"private_ips": True}, "a NAT or another private route"),
    ):
        with pytest.raises(Refused, match=phrase):
            zones(**settings)
    hidden = renter_with(aws={"vpc_name": "ml", "private_ips": True})
    for offer in (offer_of("m5.large"), offer_of("p4d.24xlarge")):
        launch, machine = hidden.rent(offer)
        hidden.machines.equip(REGION, launch.token, machine.id)
        assert machine.address == machine.private_ip != ""
    assert sent(cloud.vms[0], r".*(SubnetId|AssociatePublicIpAddress)") == [private, "false"]
    assert cloud.ledger() == {("machine", vm.id) for vm in cloud.vms}


@pytest.mark.parametrize("trouble", ["crash", "race"])
def test_one_security_group_gets_all_its_rules(harness, cloud, ec2, renter, trouble):
    def let_another_in_first(action, params):
        if action == "CreateSecurityGroup":
            cloud.before = None
            Renter(harness).rent()

    if trouble == "crash":
        cloud.fail("AuthorizeSecurityGroupIngress", HANG_UP, after=True)
        with pytest.raises(Unsure):
            Renter(harness).rent()
    else:
        cloud.before = let_another_in_first
    renter.rent()
    (group,) = [group for group in ec2.describe_security_groups()["SecurityGroups"] if group["GroupName"] != "default"]

    def rules(direction):
        return {
            (rule["IpProtocol"], rule.get("ToPort"), peer.get("CidrIp") or peer["GroupId"])
            for rule in group[direction]
            for peer in rule["IpRanges"] + rule["UserIdGroupPairs"]
        }

    assert rules("IpPermissions") == {("tcp", 22, "0.0.0.0/0"), ("-1", None, group["GroupId"])}
    assert rules("IpPermissionsEgress") == {("-1", None, "0.0.0.0/0"), ("-1", None, group["GroupId"])}
    assert {vm.request["NetworkInterface.1.SecurityGroupId.1"] for vm in cloud.vms} == {group["GroupId"]}


def test_a_deleted_security_group_is_made_again(cloud, ec2, renter):
    renter.rent()
    renter.clear()
    ec2.delete_security_group(GroupId=cloud.vms[0].request["NetworkInterface.1.SecurityGroupId.1"])
    launch = renter.plan()
    with pytest.raises(Unsure):
        renter.machines.create(launch)
    assert cloud.ledger() == set()
    assert renter.machines.create(launch).id == cloud.vms[1].id


def test_every_card_that_takes_an_efa_gets_one(cloud, renter):
    def layout(name):
        _, machine = renter.rent(offer_of(name))
        columns = (sent(cloud.vms[-1], rf".*\.{key}") for key in ("InterfaceType", "NetworkCardIndex", "DeviceIndex"))
        return bool(machine.address), [" ".join(row) for row in zip(*columns, strict=True)]

    assert layout("g5.xlarge") == (True, ["interface 0 0"])
    assert layout("g4dn.8xlarge") == (True, ["efa 0 0"])
    further = [f"efa-only {card} 0" for card in range(1, 32)]
    assert layout("p5.48xlarge") == (False, ["interface 0 0", "efa-only 0 1", *further])
    assert layout("p6-b300.48xlarge") == (False, ["interface 0 0", *further[:16]])


def test_an_address_that_is_not_listed_yet_is_not_allocated_again(harness, cloud, renter):
    launch, machine = renter.rent(harness.addressless_offer)
    harness.lag()
    harness.lose_reply("address")
    for _ in range(3):
        with pytest.raises(Unsure):
            renter.machines.equip(REGION, launch.token, machine.id)
    assert cloud.calls.count("AllocateAddress") == 2
    cloud.mend()
    renter.machines.equip(REGION, launch.token, machine.id)
    assert renter.find(launch).address
    assert sorted(kind for kind, _ in cloud.ledger()) == ["address", "machine"]


def test_reservations_and_blocks_are_aimed_at(cloud, renter):
    offer = offer_of("p4d.24xlarge")
    cloud.quotas["L-417A185B"] = 0
    dedicated = cloud.reserve(REGION, "us-east-1b", offer.instance_type, tenancy="dedicated")
    block = cloud.reserve(REGION, "us-east-1c", offer.instance_type, block=True)
    assert [renter.machines.survey(Wish(offer, 100, name)).groupable for name in (dedicated, block)] == [True, False]
    for name in (dedicated, block):
        renter.rent(offer, reservation=name, group=new_token())
    terms = r".*(CapacityReservationId|Tenancy|MarketType)"
    assert [(vm.zone, bool(vm.group), sent(vm, terms)) for vm in cloud.vms] == [
        ("us-east-1b", True, [dedicated, "dedicated"]),
        ("us-east-1c", False, [block, "default", "capacity-block"]),
    ]


def test_a_reservation_that_cannot_serve_is_refused(cloud, renter):
    name, offer = cloud.reserve(REGION, "us-east-1a", "m5.large"), offer_of("m5.large")
    for wish, phrase in (
        (Wish(SPOT, 100, name), "cannot hold spot"),
        (Wish(offer_of("c5.large"), 100, name), "is for m5.large"),
        (Wish(offer_of("m5.large", "eu-west-1"), 100, name), "eu-west-1 has no reservation"),
        (Wish(offer_of("m5.large", zones=["us-east-1b"]), 100, name), "no zone"),
        (Wish(offer, 100, cloud.reserve(REGION, "us-east-1a", "m5.large", state="scheduled")), "is scheduled"),
    ):
        with pytest.raises(Refused, match=phrase):
            renter.machines.survey(wish)


def test_each_family_and_market_has_its_quota(harness, cloud):
    offers = {
        "L-1216C47A": offer_of("m5.large"),
        "L-34B43A08": SPOT,
        "L-DB2E81BA": offer_of("gr6.4xlarge"),
        "L-3819A6DF": offer_of("g5.xlarge", spot=True),
        "L-417A185B": offer_of("p4d.24xlarge"),
        "L-7212CCBC": offer_of("p5.48xlarge", spot=True),
    }
    cloud.quotas.update(dict.fromkeys(offers, 1))
    renter = Renter(harness)
    for code, offer in offers.items():
        with pytest.raises(NoQuota, match=f"{code} .* is 1 vCPUs"):
            renter.plan(offer)
    cloud.quotas.update({"L-1216C47A": 2, "L-C4BD4855": 192})
    renter = Renter(harness)
    assert renter.plan(offers["L-1216C47A"]).zone == renter.plan(offers["L-7212CCBC"]).zone
    cloud.fail("GetServiceQuota", "AccessDeniedException", times=None)
    launch = renter.plan(SPOT)
    with pytest.raises(NoQuota, match="MaxSpotInstanceCountExceeded"):
        renter.machines.create(launch)


def test_a_launch_is_asked_for_once_unless_it_is_throttled(cloud, renter):
    launch = renter.plan()
    for code, status, kind in (
        ("InsufficientInstanceCapacity", 500, SoldOut),
        ("Unsupported", 400, SoldOut),
        ("InternalError", 500, Unsure),
        (HANG_UP, 0, Unsure),
        ("InvalidParameterValue", 400, Refused),
        ("PendingVerification", 400, Denied),
    ):
        cloud.calls.clear()
        cloud.fail("RunInstances", code, status)
        with pytest.raises(kind) as raised:
            renter.machines.create(launch)
        assert (raised.type, cloud.calls.count("RunInstances")) == (kind, 1)
    cloud.fail("RunInstances", "RequestLimitExceeded", 503, times=2)
    machine = renter.machines.create(launch)
    assert cloud.ledger() == {("machine", machine.id)}


def test_a_missing_permission_is_named_without_the_encoded_message(cloud, renter):
    def forbid(action, params):
        message = "You are not authorized to perform this operation. User: arn:aws:iam::1:user/ada is not authorized"
        message += " to perform: iam:PassRole on resource: x. Encoded authorization failure message: c2VjcmV0"
        raise Fault("UnauthorizedOperation", 403, message)

    cloud.before = forbid
    with pytest.raises(Denied, match=r"^the credentials lack the permission iam:PassRole \(UnauthorizedOperation\)$"):
        renter.things()


def test_long_lists_are_read_to_the_end(cloud, renter):
    for _ in range(PAGE + 1):
        renter.rent(SPOT)
        renter.make_disk()
    found = entries(renter.things()) | {("disk", disk.id) for disk in renter.disks.owned(REGION)}
    assert (len(found), found) == (3 * (PAGE + 1), cloud.ledger())


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_machine_that_a_spot_request_relaunched_is_found_and_removed(cloud, renter, cancelled):
    launch, _ = renter.rent(SPOT)
    cloud.vms[0].terminate()
    (orphan,) = cloud.live_vms()
    assert (orphan.tags, renter.find(launch).state) == ({}, State.GONE)
    if cancelled:
        renter.machines.remove(next(thing for thing in renter.things() if thing.kind is Kind.SPOT_REQUEST))
    thing = Thing(Kind.MACHINE, REGION, orphan.id, launch.token)
    assert thing in renter.things(launch.token)
    renter.machines.remove(thing)
    assert (len(cloud.vms), cloud.ledger()) == (2, set())


def test_a_spot_machine_is_left_until_its_request_is_cancelled(cloud, renter):
    launch, machine = renter.rent(SPOT)
    cloud.fail("CancelSpotInstanceRequests", "InvalidSpotInstanceRequestID.NotFound")
    with pytest.raises(Unsure):
        renter.remove_machine(launch, machine)
    assert [vm.state for vm in cloud.vms] == ["running"]
    cloud.vms[0].interrupt()
    with pytest.raises(SoldOut, match="only AWS can start it"):
        renter.machines.start(REGION, machine.id)


def test_a_changed_launch_finds_the_machine_of_its_token(harness, cloud, renter):
    launch = renter.plan()
    harness.lag()
    machine = renter.machines.create(launch)
    cloud.after = lambda action, params: action == "RunInstances" and cloud.mend()
    assert renter.machines.create(replace(launch, name="renamed")).id == machine.id
    assert cloud.ledger() == {("machine", machine.id)}


def test_two_attaches_that_race_get_different_devices(cloud, ec2, renter):
    launch, machine = renter.rent()
    first, second = renter.make_disk(launch.zone), renter.make_disk(launch.zone)

    def let_another_in_first(action, params):
        if action == "AttachVolume":
            cloud.before = None
            renter.attach(first, machine)

    cloud.before = let_another_in_first
    device = renter.attach(second, machine).device
    assert device == f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol{second.id.removeprefix('vol-')}"
    volumes = ec2.describe_volumes(VolumeIds=[first.id, second.id])["Volumes"]
    assert [volume["Attachments"][0]["Device"] for volume in volumes] == ["/dev/sdf", "/dev/sdg"]
    assert renter.disks.find(REGION, "vol-*") is None


def test_the_documented_policy_allows_exactly_what_is_called(harness, cloud, renter):
    renter.cloud.account()
    renter.machines.locate(REGION, "cr-0")
    launch, machine = renter.rent(offer_of("p4d.24xlarge", spot=True), group=new_token())
    renter.machines.equip(REGION, launch.token, machine.id)
    disk = renter.attach(renter.make_disk(launch.zone), machine)
    renter.disks.detach(REGION, disk.id, machine.id, force=False)
    renter.disks.delete(REGION, disk.id)
    harness.shut_down(machine.id)
    renter.machines.start(REGION, machine.id)
    renter.clear()
    (policy,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/aws.md").read_text(), re.DOTALL)
    allowed = {action for statement in json.loads(policy)["Statement"] for action in statement["Action"]}
    services = {"GetCallerIdentity": "sts", "GetServiceQuota": "servicequotas"}
    called = {f"{services.get(action, 'ec2')}:{action}" for action in cloud.calls}
    checked_within_other_calls = {"ec2:CreateTags", "iam:CreateServiceLinkedRole", "iam:PassRole"}
    assert allowed == called | checked_within_other_calls
    source = "".join(file.read_text() for file in (ROOT / "services/moorage_clouds/aws").glob("*.py"))
    operations = cloud.client("ec2", REGION).meta.method_to_api_mapping
    named = {f"ec2:{operations[word]}" for word in re.findall(r"\w+", source) if word in operations}
    assert named == {action for action in called if action.startswith("ec2:")}
