"""What is asked of Compute Engine for each kind of machine, and what is made of its answers."""

import pytest

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage_clouds.contract import Cause, Owner, State, Wish
from moorage_clouds.errors import Denied, NoQuota, Refused, SoldOut, Unsure
from tests.clouds.harness import OWNER, Renter, as_spot, new_token
from tests.support.gcp.cloud import HOST_PROJECT, OTHER_PROJECT, PROJECT
from tests.support.gcp.disks import Disk
from tests.support.gcp.harness import REGION, GcpHarness, fixture_of, offer_of

harness = fixture_of(GcpHarness)


@pytest.mark.parametrize(
    ("name", "gpu", "disk"),
    [
        ("e2-medium", "", "pd"),
        ("m1-ultramem-40", "", "pd"),
        ("n1-standard-4", "T4", "pd"),
        ("g2-standard-4", "L4", "pd"),
        ("a2-highgpu-1g", "A100", "pd"),
        ("a3-highgpu-1g", "H100", "pd"),
        ("n4-standard-2", "", "hyperdisk"),
        ("c4-standard-2", "", "hyperdisk"),
        ("h3-standard-88", "", "hyperdisk"),
        ("m4-megamem-28", "", "hyperdisk"),
    ],
)
def test_each_family_gets_its_disk_and_its_image(harness, name, gpu, disk):
    request = harness.request_for(offer_of(name, gpu, 2), disk=50)
    boot = request["disks"][0]["initializeParams"]
    assert boot["diskType"].endswith(f"/{disk}-balanced")
    assert ("nvidia" in boot["sourceImage"], boot["diskSizeGb"]) == ((True, "100") if gpu else (False, "50"))
    added = [{"acceleratorType": "zones/us-central1-a/acceleratorTypes/nvidia-tesla-t4", "acceleratorCount": 2}]
    assert request.get("guestAccelerators") == (added if gpu == "T4" else None)
    assert "serviceAccounts" not in request


def test_only_zones_that_have_the_gpus_are_tried(harness):
    survey = harness.renter().machines.survey
    for offer in (offer_of("n1-standard-4", "T4"), offer_of("g2-standard-4", "L4")):
        assert survey(Wish(offer, 100)).zones == ["us-central1-a", "us-central1-b"]
    with pytest.raises(Refused, match="no zone of us-central1-c has g2-standard-4"):
        survey(Wish(offer_of("g2-standard-4", "L4", zones=["us-central1-c"]), 100))


def test_a_spot_vm_asks_for_notice_and_one_that_was_started_again_is_not_interrupted(harness):
    renter = harness.renter()
    launch, machine = renter.rent(as_spot(offer_of("e2-medium")))
    assert harness.vm(machine.id).body["scheduling"]["preemptionNoticeDuration"] == {"seconds": "120"}
    harness.interrupt(machine.id)
    harness.sell_out(launch.zone)
    with pytest.raises(SoldOut):
        renter.machines.start(REGION, machine.id)
    assert renter.find(launch).cause is Cause.INTERRUPTED
    harness.mend()
    renter.machines.start(REGION, machine.id)
    harness.shut_down(machine.id)
    assert renter.await_state(launch, State.STOPPED).cause is Cause.OTHER


def test_a_quota_counts_what_is_in_use_and_spot_has_its_own_once_granted(harness):
    survey, offer = harness.renter().machines.survey, offer_of("g2-standard-24", "L4", 2)
    harness.cloud.quotas |= {"NVIDIA_L4_GPUS": 4, "PREEMPTIBLE_NVIDIA_L4_GPUS": 0, "N2_CPUS": 1}
    harness.cloud.usage["NVIDIA_L4_GPUS"] = 3
    for each in (offer, as_spot(offer)):
        with pytest.raises(NoQuota, match="quota NVIDIA_L4_GPUS in us-central1 is 4, of which 3 are in use"):
            survey(Wish(each, 100))
    with pytest.raises(NoQuota, match="N2_CPUS"):
        survey(Wish(harness.offer, 100))
    harness.cloud.quotas["PREEMPTIBLE_NVIDIA_L4_GPUS"] = 2
    assert survey(Wish(as_spot(offer), 100)).zones


def test_a_shared_reservation_brings_its_own_placement(harness):
    cloud, renter, offer = harness.cloud, harness.renter(), offer_of("a4-highgpu-8g", "B200", 8)
    with pytest.raises(Refused, match="only as spot, or through a reservation"):
        renter.plan(offer)
    renter.rent(group=new_token())
    (policy,) = cloud.records("resourcePolicies")
    cloud.reserve("us-central1-b", offer.instance_type, of=HOST_PROJECT, deploymentType="DENSE")
    cloud.reserve("us-central1-a", "n2-standard-2", "open", specificReservationRequired=False)
    cloud.reserve("us-central1-a", "n2-standard-2", "close", resourcePolicies={"policy": policy.path})
    name = f"{HOST_PROJECT}/booked"

    assert renter.machines.locate(REGION, name) == (REGION, "us-central1-b", offer.instance_type)
    assert not renter.machines.survey(Wish(offer, 100, name)).groupable
    for wrong, why in ((as_spot(offer), "cannot hold spot"), (harness.offer, "is for a4-highgpu-8g")):
        with pytest.raises(Refused, match=why):
            renter.plan(wrong, reservation=name)
    dense, open_, close = (
        harness.request_for(each, reservation=text)
        for each, text in ((offer, name), (harness.offer, "open"), (harness.offer, "close"))
    )
    assert dense["reservationAffinity"]["values"] == [f"projects/{HOST_PROJECT}/reservations/booked"]
    assert dense["scheduling"]["provisioningModel"] == "RESERVATION_BOUND"
    assert open_["reservationAffinity"] == {"consumeReservationType": "ANY_RESERVATION"}
    assert close["resourcePolicies"] == [policy.path]


def test_a_vm_that_was_suspended_by_hand_is_resumed(harness):
    renter = harness.renter()
    launch, machine = renter.rent()
    harness.vm(machine.id).state = "suspended"
    assert renter.find(launch).state is State.STOPPED
    renter.machines.start(REGION, machine.id)
    assert renter.find(launch) == machine


def test_tags_are_bent_into_labels_and_cannot_change_the_owner(harness):
    renter = harness.renter(tags={"team": "research"})
    tags = {"Team": "mine", "Owner": "Ada L@example.com", "2d": "x" * 99, "moorage-project": "other"}
    assert (
        harness.request_for(harness.offer, renter, tags=tags)["labels"].items()
        > {
            "team": "research",
            "owner": "ada_l_example_com",
            "tag-2d": "x" * 63,
            "tag-moorage-project": "other",
            "moorage-project": "main",
        }.items()
    )


def test_users_text_stays_out_of_filters_and_urls(harness):
    first, second = (harness.renter(Owner("3f9a1c", name)) for name in ('Main") OR ("', 'main") or ("'))
    launch, _ = first.rent()
    disk = first.make_disk(launch.zone)
    assert (len(first.things()), second.things()) == (1, [])
    for text in (f"../disks/{disk.id}", f"{disk.id}?alt=media", ".*", "a/b/c", ""):
        assert first.disks.find(REGION, text) is first.machines.locate(REGION, text) is None
        for method, *arguments in (
            (first.machines.things, text),
            (first.machines.start, REGION, f"vm/us-central1-a/{text}"),
            (first.machines.survey, Wish(offer_of(text), 100)),
            (first.ask_for_disk, text, new_token()),
        ):
            with pytest.raises(Refused):
                method(*arguments)


def test_lists_are_read_to_their_last_page(harness):
    renter = harness.renter()
    machines, disks = {renter.rent()[1].id for _ in range(4)}, {renter.make_disk("us-central1-a").id for _ in range(4)}
    assert {thing.id for thing in renter.things()} == machines
    assert {disk.id for disk in renter.disks.owned(REGION)} == disks


def test_what_is_under_way_is_not_taken_for_done(harness):
    renter, held = harness.renter(), {"insert", "attachDisk", "delete"}
    (first, machine), launch = renter.rent(), renter.plan()
    disk = renter.make_disk(first.zone)
    harness.cloud.held_verbs = held
    harness.cloud.fail("compute.zoneOperations.wait", "forbidden", 403)  # which must not pass for a refusal
    assert renter.machines.create(launch).state is renter.find(launch).state is State.STARTING
    with pytest.raises(Unsure, match="still at `attachDisk`"):
        renter.disks.attach(REGION, disk.id, machine.id)
    with pytest.raises(Unsure, match="still on its way"):
        renter.disks.detach(REGION, disk.id, machine.id, force=True)
    harness.shut_down(machine.id)
    renter.remove_machine(first, machine)
    assert renter.find(first).state is State.ENDING
    harness.mend()
    assert (renter.find(first).state, renter.find(launch).state) == (State.GONE, State.RUNNING)


def test_a_disk_has_ten_gb_at_least_and_a_name_that_two_zones_have_is_refused(harness):
    renter, cloud = harness.renter(), harness.cloud
    assert renter.disks.zones(REGION) == ["us-central1-b", "us-central1-a", "us-central1-c"]
    disk = renter.disks.create(REGION, "us-central1-a", 1, new_token(), "data", {}, ClaimOptions())
    assert renter.disks.find(REGION, disk.id).size == 10
    cloud.project.add(Disk(cloud.project, f"{cloud.project.path}/zones/us-central1-b/disks/{disk.id}", {}))
    with pytest.raises(Refused, match="us-central1-a and us-central1-b each have a disk"):
        renter.disks.delete(REGION, disk.id)
    harness.no_quota()
    with pytest.raises(NoQuota, match="SSD_TOTAL_GB"):
        renter.make_disk()


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        ("backendError", 503, Unsure),
        ("tooManyRequests", 429, Unsure),
        ("resourceNotReady", 400, Unsure),
        ("quotaExceeded", 403, NoQuota),
        ("forbidden", 403, Denied),
        ("conditionNotMet", 412, Refused),
    ],
)
def test_a_refusal_is_asked_for_once_and_has_its_kind(harness, code, status, kind):
    renter = harness.renter()
    launch = renter.plan()
    harness.cloud.fail("compute.instances.insert", code, status, times=None)
    with pytest.raises(kind) as caught:
        renter.machines.create(launch)
    assert (caught.type, str(caught.value)) == (kind, f"The test cloud answers {code} ({code})")
    assert harness.cloud.calls.count("compute.instances.insert") == 1


def test_the_servers_credentials_are_used_only_on_request(harness, monkeypatch, tmp_path):
    def account(project=OTHER_PROJECT, **credentials):
        return Renter(harness, OWNER, BackendSpec(credentials=credentials, gcp={"project_id": project})).cloud.account()

    with pytest.raises(Denied, match="no GCP credentials"):
        account(from_environment=True)
    (tmp_path / "key.json").write_text(harness.cloud.key(OTHER_PROJECT))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert account(from_environment=True) == (OTHER_PROJECT, ["europe-west4", REGION])
    with pytest.raises(Denied, match=r"Required 'compute\.regions\.list' permission"):
        account(PROJECT, from_environment=True)
    with pytest.raises(Denied, match="has no credentials"):
        account()
    with pytest.raises(Denied, match=r"^the service account's key cannot be read$"):
        account(service_account={"text": harness.cloud.key().replace("MII", "cut")})
