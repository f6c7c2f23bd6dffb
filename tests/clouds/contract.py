"""What `moorage_clouds.contract` promises of whole machines. Subclass `Contract`, and supply the fixture `harness`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.contract import Cause, Kind, Reservation, State, Wish
from moorage_clouds.errors import Refused, SoldOut, Unsure
from tests.clouds.common_contract import CommonContract
from tests.clouds.harness import STRANGERS, Renter, as_spot, entries, new_token
from tests.support.waiting import until


class Contract(CommonContract):
    @pytest.fixture
    def addressless(self, harness):
        return harness.addressless_offer or pytest.skip("every machine of this cloud comes with its address")

    def further_calls(self, renter, launch, machine):
        region, machines = renter.region, renter.machines
        yield from (
            (machines.locate, region, "any"),
            (machines.start, region, machine.id),
            (renter.disks.zones, region),
        )
        yield machines.equip, region, launch.token, machine.id

    def test_the_provider_knows_its_types_and_its_notice(self, harness):
        assert not harness.provider.rents(harness.spec, Offer(instance_type="no-such-type"))
        assert all(harness.provider.notice)

    def test_a_spot_machine_is_made_found_and_removed(self, harness, renter):
        self.check_life(harness, renter, as_spot(harness.offer))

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

    def test_a_sold_out_zone_leaves_the_others(self, harness, renter):
        launch = renter.plan()
        harness.sell_out(launch.zone)
        with pytest.raises(SoldOut):
            renter.machines.create(launch)
        assert harness.ledger() == set()
        machine = renter.machines.create(replace(launch, zone=renter.machines.survey(launch.wish).zones[1]))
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
