"""The contract on TPUs, and what is particular to them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from moorage_clouds.contract import Kind, State, Wish
from moorage_clouds.errors import Denied, Refused, SoldOut, Unsure
from tests.clouds.contract import Contract
from tests.clouds.harness import Renter, as_spot
from tests.support.gcp.harness import REGION, GcpHarness, TpuHarness, fixture_of, offer_of

harness = fixture_of(TpuHarness)


class TestTpu(Contract):
    # A TPU has neither.
    test_a_placement_group_is_shared_and_outlasts_its_machines = None
    test_a_reservation_fixes_the_zone_and_fills_up = None

    def test_a_survey_makes_nothing(self, harness, renter):
        assert renter.machines.survey(Wish(harness.offer, 1)) == (
            ["us-central1-a", "us-central1-b"],
            "ubuntu",
            100,
            False,
        )
        with pytest.raises(Refused, match="own disk has 100 GB"):
            renter.machines.survey(Wish(harness.offer, 200))
        with pytest.raises(Refused, match="reservation"):
            renter.machines.survey(Wish(harness.offer, 100, "booked"))
        assert harness.ledger() == set()

    def test_a_token_makes_one_machine_however_it_is_sent(self, harness, renter):
        launch = renter.plan()
        harness.lag()
        (machine_id,) = {renter.machines.create(launch).id for _ in range(2)}
        harness.mend()
        assert Renter(harness).machines.create(replace(launch, zone="us-central1-b")).id == machine_id
        assert harness.ledger() == {(Kind.MACHINE, machine_id)}


def test_a_machines_id_alone_says_which_api_has_it(harness):
    renter = harness.renter()
    for offer, api in ((harness.offer, "tpu"), (offer_of("v6e-1", "v6e-1"), "tpu"), (GcpHarness.offer, "compute")):
        launch, machine = renter.rent(offer)
        harness.cloud.calls.clear()
        assert renter.machines.find(REGION, launch.token, machine.id) == machine
        renter.remove_machine(launch, machine)
        assert {call.partition(".")[0] for call in harness.cloud.calls} == {api}
    assert harness.ledger() == set()


def test_tpus_are_looked_after_once_turned_off_and_not_missed_where_their_api_is_off(harness):
    harness.renter().rent()
    harness.renter(tpu=False).clear()
    assert harness.ledger() == set()
    harness.cloud.fail("tpu.nodes.list", "UNAVAILABLE", 503, times=None)
    assert harness.renter(tpu=False).things() == []
    with pytest.raises(Unsure):
        harness.renter().things()
    harness.cloud.has_tpu_api = False
    renter = harness.renter(tpu=False)
    launch, machine = renter.rent(GcpHarness.offer)
    assert renter.attach(renter.make_disk(launch.zone), machine).machine_id == renter.things()[0].id
    for method in (harness.renter().cloud.account, harness.renter().things):
        with pytest.raises(Denied, match="Cloud TPU API has not been used"):
            method()


def test_each_disk_is_found_at_its_own_device_whatever_came_and_went(harness):
    renter = harness.renter()
    launch, machine = renter.rent()
    node, disks = harness.vm(machine.id), [renter.make_disk(launch.zone) for _ in range(3)]

    def devices():
        told = {disk.device: disk.id for disk in renter.disks.owned(REGION) if disk.machine_id}
        assert told == {f"/dev/disk/by-id/google-{device}": disk.name for device, disk in node.disks.items()}
        return sorted(node.disks)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda disk: harness.renter().attach(disk, machine), disks[:2]))
    first, second = (node.disks[device].name for device in devices())
    renter.disks.detach(REGION, first, machine.id, force=False)
    assert devices() == ["persistent-disk-2"]
    with pytest.raises(Refused, match="would be in doubt"):
        renter.attach(disks[2], machine)
    renter.disks.detach(REGION, second, machine.id, force=False)
    renter.disks.attach(REGION, second, machine.id)
    assert devices() == ["persistent-disk-1"]


def test_a_preempted_tpu_stays_down_and_gives_up_its_disk_as_it_goes(harness):
    renter = harness.renter()
    launch, machine = renter.rent(as_spot(harness.offer))
    disk = renter.attach(renter.make_disk(launch.zone), machine)
    harness.interrupt(machine.id)
    with pytest.raises(SoldOut):
        renter.machines.start(REGION, machine.id)
    renter.disks.detach(REGION, disk.id, machine.id, force=True)
    assert renter.disks.find(REGION, disk.id).machine_id == machine.id
    renter.remove_machine(launch, machine)
    assert (renter.find(launch).state, renter.disks.find(REGION, disk.id).machine_id) == (State.GONE, "")
