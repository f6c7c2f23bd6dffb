"""What `moorage_clouds.contract` promises. A provider's tests subclass `Contract`, and supply the fixture `harness`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from moorage.api.offers.v1.offers_pb2 import Capability, Offer
from moorage_clouds.contract import Cause, Kind, Reservation, State, Thing, Wish
from moorage_clouds.errors import Denied, NoQuota, Refused, SoldOut, Unsure
from tests.clouds.harness import OWNER, STRANGERS, Renter, as_spot, entries, new_token
from tests.support.waiting import until


class Contract:
    @pytest.fixture
    def renter(self, harness):
        return Renter(harness)

    @pytest.fixture
    def addressless(self, harness):
        return harness.addressless_offer or pytest.skip("every machine of this cloud comes with its address")

    def test_the_provider_answers_without_a_call(self, harness):
        provider = harness.provider
        assert provider.violations(harness.spec) == []
        assert provider.rents(harness.spec, harness.offer)
        assert not provider.rents(harness.spec, Offer(instance_type="no-such-type"))
        assert Capability.CAPABILITY_VOLUMES not in provider.lacks(harness.offer.instance_type.lower())
        assert all(provider.notice)
        provider.connect(harness.spec, OWNER)
        assert (harness.calls(), harness.ledger()) == (0, set())

    def test_credentials_prove_their_account(self, harness, renter):
        account = renter.cloud.account()
        assert renter.region in account.regions
        assert Renter(harness, spec=harness.other_spec).cloud.account().id not in ("", account.id)
        with pytest.raises(Denied):
            Renter(harness, spec=harness.bad_spec).cloud.account()
        assert harness.ledger() == set()

    def test_a_survey_makes_nothing(self, harness, renter):
        survey = renter.machines.survey(Wish(harness.offer, 200))
        assert len(set(survey.zones)) == len(survey.zones) > 1
        assert (bool(survey.user), survey.disk, survey.groupable) == (True, 200, True)
        assert renter.machines.survey(Wish(harness.offer, 1)).disk > 1
        assert harness.ledger() == set()

    def test_a_survey_keeps_to_the_offers_zones(self, harness, renter):
        offer = Offer(zones=renter.machines.survey(Wish(harness.offer, 100)).zones[-1:])
        offer.MergeFrom(harness.offer)
        assert renter.machines.survey(Wish(offer, 100)).zones == offer.zones
        offer.zones[:] = ["nowhere"]
        with pytest.raises(Refused):
            renter.machines.survey(Wish(offer, 100))
        assert harness.ledger() == set()

    @pytest.mark.parametrize("spot", [False, True])
    def test_a_machine_is_made_found_and_removed(self, harness, renter, spot):
        launch, machine = renter.rent(as_spot(harness.offer) if spot else harness.offer)
        assert machine.address
        assert machine.private_ip
        assert renter.machines.find(renter.region, launch.token, machine.id) == machine
        assert renter.machines.find(renter.region, new_token()) is None
        assert Thing(Kind.MACHINE, renter.region, machine.id, launch.token) in renter.things()
        assert entries(renter.things(launch.token)) == harness.ledger()
        for _ in range(2):
            renter.remove_machine(launch, machine)
        until(lambda: not renter.things())
        assert (gone := renter.find(launch)) is None or gone.state is State.GONE
        assert harness.ledger() == set()

    def test_a_token_makes_one_machine_however_it_is_sent(self, harness, renter):
        launch = renter.plan(group=new_token())
        with ThreadPoolExecutor(4) as threads:
            (machine_id,) = {machine.id for machine in threads.map(renter.machines.create, [launch] * 4)}
        elsewhere = replace(launch, zone=renter.machines.survey(launch.wish).zones[1])
        assert Renter(harness).machines.create(elsewhere).id == machine_id
        (group,) = renter.things(launch.group)
        assert harness.ledger() == {(Kind.MACHINE, machine_id), (Kind.PLACEMENT_GROUP, group.id)}

    def test_a_token_does_not_bring_back_a_removed_machine(self, harness, renter):
        launch, machine = renter.rent()
        renter.clear()
        assert renter.machines.create(launch).id == machine.id
        assert harness.ledger() == set()

    def test_a_lost_reply_leaves_one_machine_even_before_it_is_listed(self, harness, renter):
        launch = renter.plan()
        harness.lag()
        harness.lose_reply(Kind.MACHINE)
        with pytest.raises(Unsure):
            renter.machines.create(launch)
        assert renter.find(launch) is None
        machine = renter.machines.create(launch)
        with suppress(Unsure):
            assert renter.machines.create(replace(launch, name="renamed")).id == machine.id
        renter.remove_machine(launch, machine)
        harness.mend()
        assert renter.find(launch).id == machine.id
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_a_sold_out_zone_leaves_the_others(self, harness, renter):
        launch = renter.plan()
        harness.sell_out(launch.zone)
        with pytest.raises(SoldOut):
            renter.machines.create(launch)
        assert harness.ledger() == set()
        machine = renter.machines.create(replace(launch, zone=renter.machines.survey(launch.wish).zones[1]))
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_a_machine_that_ends_for_want_of_capacity_says_so(self, harness, renter):
        launch = renter.plan(as_spot(harness.offer))
        harness.sell_out_late()
        renter.machines.create(launch)
        machine = renter.await_state(launch, State.GONE)
        assert (machine.cause, bool(machine.reason)) == (Cause.SOLD_OUT, True)
        renter.clear()
        assert harness.ledger() == set()

    def test_without_quota_nothing_is_made(self, harness, renter):
        launch = renter.plan()
        harness.no_quota()
        with pytest.raises(NoQuota):
            renter.machines.create(launch)
        assert harness.ledger() == set()

    def test_a_token_that_made_a_machine_is_never_sold_out(self, harness, renter):
        launch, machine = renter.rent()
        harness.sell_out(launch.zone)
        harness.no_quota()
        assert Renter(harness).machines.create(launch).id == machine.id
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_a_reservation_fixes_the_zone_and_fills_up(self, harness, renter):
        zone = renter.machines.survey(Wish(harness.offer, 100)).zones[-1]
        name = harness.reserve(zone)
        assert renter.machines.locate(renter.region, name) == Reservation(
            renter.region, zone, harness.offer.instance_type
        )
        assert renter.machines.locate(renter.region, "no-such-reservation") is None
        launch = renter.plan(reservation=name)
        assert launch.zone == zone
        harness.lag()
        machine = renter.machines.create(launch)
        assert renter.machines.create(launch).id == machine.id
        with pytest.raises(SoldOut):
            renter.machines.create(replace(launch, token=new_token()))
        with pytest.raises(SoldOut):
            renter.machines.survey(launch.wish)
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_throttling_is_unsure(self, harness, renter):
        launch = renter.plan()
        harness.throttle()
        with pytest.raises(Unsure):
            renter.machines.create(launch)
        harness.mend()
        machine = renter.machines.create(launch)
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_expired_credentials_are_never_taken_for_an_empty_account(self, harness, renter):
        launch, machine = renter.rent()
        disk = renter.make_disk(launch.zone)
        harness.expire()
        fresh, region = Renter(harness), renter.region
        for method, *arguments in (
            (fresh.cloud.account,),
            (fresh.machines.locate, region, "any"),
            (fresh.machines.survey, launch.wish),
            (fresh.machines.create, replace(launch, token=new_token())),
            (fresh.find, launch),
            (fresh.machines.equip, region, launch.token, machine.id),
            (fresh.machines.start, region, machine.id),
            (fresh.things,),
            (fresh.remove_machine, launch, machine),
            (fresh.disks.zones, region),
            (fresh.make_disk, launch.zone),
            (fresh.disks.find, region, disk.id),
            (fresh.disks.owned, region),
            (fresh.attach, disk, machine),
            (lambda: fresh.disks.detach(region, disk.id, machine.id, force=True),),
            (fresh.disks.delete, region, disk.id),
        ):
            with pytest.raises(Denied, match=r"[^.]$"):
                method(*arguments)
        assert harness.ledger() == {(Kind.MACHINE, machine.id), ("disk", disk.id)}

    @pytest.mark.parametrize("spot", [False, True])
    def test_a_machine_that_shuts_itself_down_is_stopped_and_starts_again(self, harness, renter, spot):
        launch, machine = renter.rent(as_spot(harness.offer) if spot else harness.offer)
        before = harness.ledger()
        harness.shut_down(machine.id)
        assert renter.await_state(launch, State.STOPPED).cause is Cause.OTHER
        assert entries(renter.things()) == before
        for _ in range(2):
            renter.machines.start(renter.region, machine.id)
        assert renter.await_state(launch, State.RUNNING).id == machine.id
        assert harness.ledger() == before

    def test_an_interrupted_machine_says_so(self, harness, renter):
        launch, machine = renter.rent(as_spot(harness.offer))
        harness.interrupt(machine.id)
        found = until(lambda: (found := renter.find(launch)).state is not State.RUNNING and found)
        assert (found.cause, bool(found.reason)) == (Cause.INTERRUPTED, True)
        renter.clear()
        assert harness.ledger() == set()

    def test_a_machine_that_has_its_address_is_given_none(self, harness, renter):
        launch, machine = renter.rent()
        renter.machines.equip(renter.region, launch.token, machine.id)
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_equipping_again_adds_no_second_address(self, harness, renter, addressless):
        launch, machine = renter.rent(addressless)
        assert not machine.address
        harness.lose_reply(Kind.ADDRESS)
        with pytest.raises(Unsure):
            renter.machines.equip(renter.region, launch.token, machine.id)
        for who in (Renter(harness), renter):
            who.machines.equip(renter.region, launch.token, machine.id)
        until(lambda: renter.find(launch).address)
        (address,) = [thing for thing in renter.things(launch.token) if thing.kind is Kind.ADDRESS]
        with pytest.raises(Unsure):
            renter.machines.remove(address)
        assert harness.ledger() == {(Kind.MACHINE, machine.id), (Kind.ADDRESS, address.id)}
        renter.clear()
        renter.machines.remove(address)
        assert harness.ledger() == set()

    def test_a_placement_group_is_shared_and_outlasts_its_machines(self, harness, renter):
        token = new_token()
        (launch, first), (_, second) = renter.rent(group=token), renter.rent(group=token)
        (group,) = renter.things(token)
        assert (group.kind, group.token) == (Kind.PLACEMENT_GROUP, token)
        assert entries(renter.things(launch.token)) == {(Kind.MACHINE, first.id)}
        with pytest.raises(Unsure):
            renter.machines.remove(group)
        assert harness.ledger() == {(Kind.MACHINE, first.id), (Kind.MACHINE, second.id), (group.kind, group.id)}
        renter.clear()
        renter.machines.remove(group)
        assert harness.ledger() == set()

    @pytest.mark.parametrize("other", STRANGERS)
    def test_another_owners_things_are_not_listed_started_or_removed(self, harness, renter, other):
        stranger, region = Renter(harness, STRANGERS[other]), renter.region
        launch, machine = stranger.rent(as_spot(harness.addressless_offer or harness.offer), group=new_token())
        stranger.machines.equip(region, launch.token, machine.id)
        disk = stranger.make_disk()
        harness.shut_down(machine.id)
        stranger.await_state(launch, State.STOPPED)
        before = harness.ledger()
        assert renter.things() == renter.things(launch.token) == renter.disks.owned(region) == []
        assert renter.machines.find(region, launch.token, machine.id) is None
        assert renter.disks.find(region, disk.id) == replace(disk, token="")
        for method, *arguments in (
            *((renter.machines.remove, thing) for thing in stranger.things()),
            (renter.machines.start, region, machine.id),
            (renter.disks.delete, region, disk.id),
        ):
            with pytest.raises(Refused):
                method(*arguments)
        assert stranger.find(launch).state is State.STOPPED
        assert harness.ledger() == before == entries(stranger.things()) | {("disk", disk.id)}

    def test_another_account_sees_nothing(self, harness, renter):
        launch, machine = renter.rent()
        other = Renter(harness, spec=harness.other_spec)
        assert (other.things(), other.find(launch)) == ([], None)
        other.remove_machine(launch, machine)
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_a_token_makes_one_disk(self, harness, renter):
        token, (zone, other_zone, *_) = new_token(), renter.disks.zones(renter.region)
        harness.lag()
        harness.lose_reply("disk")
        with pytest.raises(Unsure):
            renter.disks.create(renter.region, zone, 10, token, "data", {})
        made = renter.disks.create(renter.region, zone, 10, token, "data", {})
        assert renter.disks.find(renter.region, made.id) is None
        harness.mend()
        disk = renter.make_disk(other_zone, token)
        assert (disk.id, disk.zone, disk.size, disk.token, disk.machine_id) == (made.id, zone, 10, token, "")
        assert harness.ledger() == {("disk", disk.id)}

    def test_a_disk_moves_between_machines_and_is_deleted(self, harness, renter):
        (launch, first), (_, second), region = renter.rent(), renter.rent(), renter.region
        disk = renter.make_disk(launch.zone)
        assert renter.disks.owned(region) == [disk]
        for machine, other in ((first, second), (second, first)):
            attached = renter.attach(disk, machine)
            assert (attached.machine_id, attached.ready) == (machine.id, True)
            renter.disks.detach(region, disk.id, other.id, force=True)
            with pytest.raises(Unsure):
                renter.disks.delete(region, disk.id)
            assert renter.attach(disk, machine) == attached
            for _ in range(2):
                renter.disks.detach(region, disk.id, machine.id, force=False)
            assert renter.await_disk(disk, lambda found: not found.machine_id) == disk
        for _ in range(2):
            renter.disks.delete(region, disk.id)
        until(lambda: renter.disks.find(region, disk.id) is None)
        renter.disks.detach(region, disk.id, first.id, force=False)
        assert harness.ledger() == {(Kind.MACHINE, first.id), (Kind.MACHINE, second.id)}

    def test_a_jammed_disk_comes_off_by_force(self, harness, renter):
        launch, machine = renter.rent()
        disk = renter.attach(renter.make_disk(launch.zone), machine)
        harness.jam_disks()
        for _ in range(2):
            renter.disks.detach(renter.region, disk.id, machine.id, force=False)
        assert renter.disks.find(renter.region, disk.id) == replace(disk, device="")
        renter.disks.detach(renter.region, disk.id, machine.id, force=True)
        renter.await_disk(disk, lambda found: not found.machine_id)
        assert harness.ledger() == {(Kind.MACHINE, machine.id), ("disk", disk.id)}

    def test_a_disk_outlasts_its_machine_whoever_made_it(self, harness, renter):
        launch, machine = renter.rent()
        disk = renter.attach(Renter(harness, STRANGERS["installation"]).make_disk(launch.zone), machine)
        renter.clear()
        renter.await_disk(disk, lambda found: not found.machine_id)
        renter.disks.detach(renter.region, disk.id, machine.id, force=False)
        assert harness.ledger() == {("disk", disk.id)}
