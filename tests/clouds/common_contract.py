"""What `moorage_clouds.contract` promises of every provider, whether of machines or of containers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from moorage.api.offers.v1.offers_pb2 import Capability
from moorage_clouds.contract import Cause, Kind, State, Thing
from moorage_clouds.errors import Denied, NoQuota, Refused, Unsure
from tests.clouds.harness import OWNER, STRANGERS, Renter, as_spot, entries, new_token
from tests.support.waiting import until


class CommonContract:
    @pytest.fixture
    def renter(self, harness):
        return Renter(harness)

    def test_the_provider_answers_without_a_call(self, harness):
        provider = harness.provider
        assert provider.violations(harness.spec) == []
        assert provider.rents(harness.spec, harness.offer)
        assert Capability.CAPABILITY_VOLUMES not in provider.lacks(harness.offer.instance_type.lower())
        provider.connect(harness.spec, OWNER)
        assert (harness.calls(), harness.ledger()) == (0, set())

    def test_credentials_prove_their_account(self, harness, renter):
        account = renter.cloud.account()
        assert renter.region in account.regions
        assert Renter(harness, spec=harness.other_spec).cloud.account().id not in ("", account.id)
        with pytest.raises(Denied):
            Renter(harness, spec=harness.bad_spec).cloud.account()
        assert harness.ledger() == set()

    def test_a_machine_is_made_found_and_removed(self, harness, renter):
        self.check_life(harness, renter, harness.offer)

    def check_life(self, harness, renter, offer):
        launch, machine = renter.rent(offer)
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

    def test_a_lost_reply_leaves_one_machine_even_before_it_is_listed(self, harness, renter):
        launch = renter.plan()
        harness.lag()
        harness.lose_reply(Kind.MACHINE)
        with pytest.raises(Unsure):
            renter.machines.create(launch)
        assert (renter.find(launch) is None) == harness.lists_late
        machine = renter.machines.create(launch)
        with suppress(Unsure):
            assert renter.machines.create(replace(launch, name="renamed")).id == machine.id
        if harness.lists_late:
            renter.remove_machine(launch, machine)
        harness.mend()
        assert renter.find(launch).id == machine.id
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_a_machine_that_ends_for_want_of_capacity_says_so(self, harness, renter):
        launch = renter.plan(as_spot(harness.offer))
        harness.sell_out_late()
        renter.machines.create(launch)
        machine = renter.await_state(launch, harness.never_started)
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

    def test_throttling_is_unsure(self, harness, renter):
        launch = renter.plan()
        harness.throttle()
        with pytest.raises(Unsure):
            renter.machines.create(launch)
        harness.mend()
        machine = renter.machines.create(launch)
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def further_calls(self, renter, launch, machine):
        """Those that a provider of containers answers without asking."""
        return ()

    def test_expired_credentials_are_never_taken_for_an_empty_account(self, harness, renter):
        launch, machine = renter.rent()
        disk = renter.make_disk(launch.zone)
        harness.expire()
        fresh, region = Renter(harness), renter.region
        for method, *arguments in (
            (fresh.cloud.account,),
            (fresh.machines.survey, launch.wish),
            (fresh.machines.create, replace(launch, token=new_token())),
            (fresh.find, launch),
            (fresh.things,),
            (fresh.remove_machine, launch, machine),
            (fresh.make_disk, launch.zone),
            (fresh.disks.find, region, disk.id),
            (fresh.disks.owned, region),
            (fresh.attach, disk, machine),
            (lambda: fresh.disks.detach(region, disk.id, machine.id, force=True),),
            (fresh.disks.delete, region, disk.id),
            *self.further_calls(fresh, launch, machine),
        ):
            with pytest.raises(Denied, match=r"[^.]$"):
                method(*arguments)
        assert harness.ledger() == {(Kind.MACHINE, machine.id), ("disk", disk.id)}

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

    def test_a_token_that_is_sent_many_times_at_once_makes_one_machine(self, harness, renter):
        with ThreadPoolExecutor(4) as threads:
            (machine_id,) = {machine.id for machine in threads.map(renter.machines.create, [renter.plan()] * 4)}
        assert harness.ledger() == {(Kind.MACHINE, machine_id)}

    @pytest.mark.parametrize("other", STRANGERS)
    def test_another_owners_machines_and_disks_are_left_alone(self, harness, renter, other):
        stranger, region = Renter(harness, STRANGERS[other]), renter.region
        (launch, machine), disk = stranger.rent(), stranger.make_disk()
        assert renter.things() == renter.things(launch.token) == renter.disks.owned(region) == []
        assert renter.machines.find(region, launch.token, machine.id) is None
        assert renter.disks.find(region, disk.id) == replace(disk, token="")
        for method, *arguments in ((renter.remove_machine, launch, machine), (renter.disks.delete, region, disk.id)):
            with pytest.raises(Refused):
                method(*arguments)
        assert harness.ledger() == {(Kind.MACHINE, machine.id), ("disk", disk.id)}

    def test_another_account_sees_nothing(self, harness, renter):
        launch, machine = renter.rent()
        other = Renter(harness, spec=harness.other_spec)
        assert (other.things(), other.find(launch)) == ([], None)
        other.remove_machine(launch, machine)
        assert harness.ledger() == {(Kind.MACHINE, machine.id)}

    def test_a_token_makes_one_disk(self, harness, renter):
        token, zones = new_token(), renter.disks.zones(renter.region)
        zone, other_zone = zones[0], zones[-1]
        harness.lag()
        harness.lose_reply("disk")
        with pytest.raises(Unsure):
            renter.ask_for_disk(zone, token)
        made = renter.ask_for_disk(zone, token)
        assert (renter.disks.find(renter.region, made.id) is None) == harness.lists_late
        harness.mend()
        disk = renter.make_disk(other_zone, token)
        assert (disk.id, disk.zone, disk.size, disk.token, disk.machine_id) == (made.id, zone, 10, token, "")
        assert harness.ledger() == {("disk", disk.id)}

    def test_a_disk_moves_between_machines_and_is_deleted(self, harness, renter):
        disk, region = renter.make_disk(renter.plan().zone), renter.region
        (_, first), (_, second) = renter.rent(mounting=[disk]), renter.rent(mounting=[disk])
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
        machines = {(Kind.MACHINE, first.id), (Kind.MACHINE, second.id)}
        if harness.workload(disk).disks:  # a cluster keeps a claim while any pod names it
            renter.clear()
            machines = set()
        for _ in range(2):
            renter.disks.delete(region, disk.id)
        until(lambda: renter.disks.find(region, disk.id) is None)
        renter.disks.detach(region, disk.id, first.id, force=False)
        assert harness.ledger() == machines

    def test_a_disk_outlasts_its_machine_whoever_made_it(self, harness, renter):
        disk = Renter(harness, STRANGERS["installation"]).make_disk(renter.plan().zone)
        _, machine = renter.rent(mounting=[disk])
        disk = renter.attach(disk, machine)
        renter.clear()
        renter.await_disk(disk, lambda found: not found.machine_id)
        renter.disks.detach(renter.region, disk.id, machine.id, force=False)
        assert harness.ledger() == {("disk", disk.id)}
