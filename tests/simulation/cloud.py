"""A provider behind the clouds' contract. Its ledger is the truth about what exists and bills."""

import base64
import json
import re
from dataclasses import dataclass

from moorage_clouds import contract
from moorage_clouds.aws.provider import AwsProvider
from moorage_clouds.contract import Account, Cause, Kind, State, Survey, Thing
from moorage_clouds.errors import NoQuota, Refused, SoldOut, Unsure
from tests.simulation.cloud_calls import LAG, REGION, ZONES, call, listing_time
from tests.simulation.disks import Disks
from tests.simulation.hosts import Host
from tests.simulation.loop import PROCESS


@dataclass(eq=False)
class Machine:
    id: str
    token: str
    zone: str
    listed_at: float
    group: str = ""
    state: State = State.STARTING
    cause: Cause = Cause.OTHER
    is_spot: bool = False
    host: Host | None = None


class Provider(AwsProvider):
    notice = None
    cloud = None

    def violations(self, spec):
        return []

    def connect(self, spec, owner):
        return self.cloud


class Cloud:
    def __init__(self, stage, network, promises):
        self.machines = Machines(stage, network, promises, self)
        self.disks = Disks(stage, promises, self.machines)

    def account(self):
        return Account("simulated", [REGION])

    def bills_for(self):
        machines = [each.id for each in self.machines.all.values() if each.state != State.GONE]
        return [*machines, *self.machines.groups, *(each.id for each in self.disks.all.values() if not each.is_gone)]


class Machines:
    def __init__(self, stage, network, promises, cloud):
        self._stage, self._network, self._promises, self._cloud = stage, network, promises, cloud
        self.all = {}
        self.groups = {}
        """When each placement group is listed, by its token."""

    @call
    def survey(self, wish):
        return Survey([zone for zone in ZONES if zone in (wish.offer.zones or ZONES)], "ubuntu", wish.disk, True)

    @call
    def create(self, launch):
        stage = self._stage
        if known := self.made_before(launch):
            return self._describe(known)
        if launch.group:
            self.groups.setdefault(launch.group, listing_time(stage))
        if stage.strikes("cloud-refuses", "cloud", launch.name):
            raise stage.random.choice([SoldOut, SoldOut, SoldOut, NoQuota, Refused])("it has no such machine")
        if stage.strikes("cloud-acts-late", "cloud", launch.name):
            stage.loop.later(stage.random.uniform(0, LAG / 2), self._launch, launch, PROCESS.get())
            raise Unsure("it gave no answer in time")
        return self._describe(self._launch(launch, PROCESS.get()))

    @call
    def find(self, region, token, machine_id=""):
        found = self.all.get(machine_id) if machine_id else self._with_token(token)
        return self._describe(found) if found and found.listed_at <= self._stage.time() else None

    @call
    def start(self, region, machine_id):
        if (machine := self.all[machine_id]).state == State.STOPPED:
            self._boot(machine)

    @call
    def things(self, region, token=""):
        now, live = self._stage.time(), (each for each in self.all.values() if each.state != State.GONE)
        things = [Thing(Kind.MACHINE, region, each.id, each.token) for each in live if each.listed_at <= now]
        things += [Thing(Kind.PLACEMENT_GROUP, region, each, each) for each, at in self.groups.items() if at <= now]
        return [thing for thing in things if token in ("", thing.token)]

    @call
    def remove(self, thing):
        if thing.kind == Kind.PLACEMENT_GROUP:
            if any(each.group == thing.id and each.state != State.GONE for each in self.all.values()):
                raise Unsure("the placement group is in use")
            self.groups.pop(thing.id, None)
        elif (machine := self.all[thing.id]).state not in (State.ENDING, State.GONE):
            self._promises.on_terminate(machine)
            self._end(machine)

    def made_before(self, launch):
        return self._with_token(launch.token)

    def take_back(self, machine):
        machine.cause = Cause.INTERRUPTED if machine.is_spot else Cause.OTHER
        machine.host.was_failed = True
        self._end(machine)

    def halt(self, machine):
        machine.state, machine.host.was_failed = State.STOPPED, True
        machine.host.power_off()

    def add_stray(self):
        """It has the installation's tag and no record, as one that a request made long after it was given up."""
        self._promises.on_launch(self._add(self._stage.new_id(), ZONES[0]), None)

    def _with_token(self, token):
        return next((each for each in self.all.values() if each.token == token), None)

    def _add(self, token, zone):
        machine = Machine(f"i-{len(self.all)}", token, zone, listing_time(self._stage))
        self.all[machine.id] = machine
        return machine

    def _launch(self, launch, caller):
        if known := self.made_before(launch):
            return known
        machine, offer = self._add(launch.token, launch.zone), launch.wish.offer
        machine.group, machine.is_spot = launch.group, offer.spot
        secret = base64.b64decode(json.loads(re.search(r"json\.loads\('(.*)'\)\)", launch.script)[1])["secret"])
        machine.host = Host(self._stage, self._network, self._promises, machine.id, secret, offer.gpu.count)
        machine.host.has_disk = lambda volume_id: self._cloud.disks.is_on(volume_id, machine)
        self._stage.note("cloud", f"launches {machine.id} for {launch.name}")
        self._promises.on_launch(machine, caller)
        self._boot(machine)
        return machine

    def _boot(self, machine):
        def come_up():
            if machine.state == State.STARTING:
                machine.state = State.RUNNING
                machine.host.power_on()

        machine.state = State.STARTING
        self._stage.loop.later(self._stage.random.uniform(1, 5), come_up)

    def _end(self, machine):
        def vanish():
            machine.state = State.GONE
            self._stage.note("cloud", f"{machine.id} is gone")
            self._cloud.disks.drop_from(machine)

        machine.state = State.ENDING
        if machine.host:
            machine.host.destroy()
        self._stage.loop.later(self._stage.random.uniform(1, 8), vanish)

    def _describe(self, machine):
        # An address that is kept for documentation. Nothing connects to it.
        address = f"192.0.2.{int(machine.id[2:]) % 250 + 1}" * (machine.state == State.RUNNING)
        return contract.Machine(machine.id, machine.state, address, address, machine.cause)
