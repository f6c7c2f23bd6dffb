"""What a cloud brings to the contract suite, and a user of it."""

import abc
import uuid

from moorage.api.instances.v1.workload_pb2 import Workload
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage_clouds.contract import Kind, Launch, Owner, State, Thing, Wish
from moorage_clouds.errors import Unsure
from tests.support.waiting import until

OWNER = Owner("3f9a1c", "main")
STRANGERS = {"installation": Owner("77b0e2", "main"), "project": Owner("3f9a1c", "other")}


class Harness(abc.ABC):
    """An empty test cloud, and the levers on it. A lever holds until `mend`, unless it says otherwise.

    `CommonContract` needs no zones, reservations, spot, jammed disks or shutting down.
    """

    provider: object
    spec: object
    """Valid, with working credentials."""
    other_spec: object
    """The same for another account."""
    bad_spec: object
    """Well-formed, with credentials that the cloud does not know."""
    offer: Offer
    """On demand, groupable, to be had as spot too, and in several zones."""
    addressless_offer: Offer | None
    """One whose machines need `equip`, if the cloud has such."""

    never_started = State.GONE
    """What becomes of a machine that `sell_out_late` has hit."""
    lists_late = True
    """Whether `lag` has an effect."""

    def workload(self, *disks):
        """For a provider of containers: a job that mounts these."""
        return Workload()

    @abc.abstractmethod
    def ledger(self):
        """All that exists in any account, as a set of (kind, id). A kind is a `Kind`, or "disk"."""

    @abc.abstractmethod
    def calls(self):
        """How many the cloud has had."""

    @abc.abstractmethod
    def reserve(self, zone):
        """Returns the id of a reservation for one machine of `offer`."""

    @abc.abstractmethod
    def sell_out(self, zone): ...

    @abc.abstractmethod
    def sell_out_late(self):
        """The next machine is accepted, and then ends for want of capacity."""

    @abc.abstractmethod
    def no_quota(self): ...

    @abc.abstractmethod
    def lose_reply(self, kind):
        """The next call that makes a thing of this kind takes effect, and is not answered."""

    @abc.abstractmethod
    def throttle(self): ...

    @abc.abstractmethod
    def expire(self): ...

    @abc.abstractmethod
    def lag(self):
        """What is made from now on is not listed."""

    @abc.abstractmethod
    def jam_disks(self):
        """Only a forced detach ends. A cloud whose detach never waits for the machine skips the test."""

    @abc.abstractmethod
    def interrupt(self, machine_id): ...

    @abc.abstractmethod
    def shut_down(self, machine_id):
        """As its own system would."""

    @abc.abstractmethod
    def mend(self): ...


def new_token():
    return str(uuid.uuid4())


def as_spot(offer):
    spot = Offer(spot=True)
    spot.MergeFrom(offer)
    return spot


def entries(things):
    return {(thing.kind, thing.id) for thing in things}


class Renter:
    """One owner's use of a cloud, in one region."""

    def __init__(self, harness, owner=OWNER, spec=None):
        self.cloud = harness.provider.connect(spec or harness.spec, owner)
        self.machines, self.disks = self.cloud.machines, self.cloud.disks
        self._workload = harness.workload
        self.offer, self.region = harness.offer, harness.offer.region

    def plan(self, offer=None, *, disk=100, reservation="", mounting=(), **options):
        wish = Wish(offer or self.offer, disk, reservation, self._workload(*mounting))
        return Launch(wish, self.machines.survey(wish).zones[0], new_token(), "trainer", "#!/bin/sh\n", **options)

    def rent(self, offer=None, **options):
        launch = self.plan(offer, **options)
        self.machines.create(launch)
        return launch, self.await_state(launch, State.RUNNING)

    def find(self, launch):
        return self.machines.find(self.region, launch.token)

    def await_state(self, launch, state):
        return until(lambda: (found := self.find(launch)) and found.state is state and found, f"a machine {state}")

    def things(self, token=""):
        return self.machines.things(self.region, token)

    def remove_machine(self, launch, machine):
        self.machines.remove(Thing(Kind.MACHINE, self.region, machine.id, launch.token))

    def clear(self):
        def is_clear():
            things = self.things()
            for thing in things:
                try:
                    self.machines.remove(thing)
                except Unsure:
                    continue
            return not things

        until(is_clear, "the removal of all things")

    def make_disk(self, zone=None, token=None):
        zone = zone or self.disks.zones(self.region)[0]
        return self.await_disk(self.ask_for_disk(zone, token or new_token()), lambda disk: disk.ready)

    def ask_for_disk(self, zone, token):
        return self.disks.create(self.region, zone, 10, token, "data", {}, ClaimOptions())

    def await_disk(self, disk, condition):
        return until(lambda: (found := self.disks.find(self.region, disk.id)) and condition(found) and found, "a disk")

    def attach(self, disk, machine):
        self.disks.attach(self.region, disk.id, machine.id)
        return self.await_disk(disk, lambda found: found.device)
