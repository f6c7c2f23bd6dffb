"""The contract's `Machines`, on Compute Engine and the TPU API."""

from collections.abc import Iterable, Iterator, Mapping

from google.api_core.exceptions import GoogleAPICallError

from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.contract import Kind, Launch, Machine, Reservation, State, Survey, Thing, Wish
from moorage_clouds.errors import Refused, Unsure
from moorage_clouds.gcp import families, reservations
from moorage_clouds.gcp.failures import is_duplicate, translated
from moorage_clouds.gcp.names import NAME, Api, MachineId, name_for
from moorage_clouds.gcp.placement_policies import PlacementPolicies
from moorage_clouds.gcp.session import Session
from moorage_clouds.gcp.tpu_launcher import TpuLauncher
from moorage_clouds.gcp.tpus import Tpus
from moorage_clouds.gcp.vm_launcher import VmLauncher
from moorage_clouds.gcp.vms import Vms


class GcpMachines:
    def __init__(
        self,
        session: Session,
        launchers: Mapping[Api, VmLauncher | TpuLauncher],
        keepers: Mapping[Api, Vms | Tpus],
        policies: PlacementPolicies,
    ) -> None:
        self._session = session
        self._launchers = launchers
        self._keepers = keepers
        self._policies = policies

    @translated()
    def locate(self, region: str, reservation: str) -> Reservation | None:
        found = reservations.find(self._session, region, reservation)
        return next((Reservation(region, reservations.zone_of(one), reservations.type_of(one)) for one in found), None)

    @translated()
    def survey(self, wish: Wish) -> Survey:
        offer = wish.offer
        if not (zones := [zone for zone in self._session.zones(offer.region) if zone in (offer.zones or [zone])]):
            raise Refused(f"{offer.region} has no zone {', '.join(offer.zones)}")
        return self._launchers[_api_for(offer)].survey(wish, zones)

    @translated()
    def create(self, launch: Launch) -> Machine:
        region, api = launch.wish.offer.region, _api_for(launch.wish.offer)
        # A name and a request id hold within a zone, so in another the token would make a second machine.
        if made := next(self._search(region, launch.token, [api], or_failed=False), None):
            return made
        if launch.zone not in self._session.zones(region):
            raise Refused(f"{region} has no zone {launch.zone}")
        machine = MachineId(api, launch.zone, name_for(launch.token))
        try:
            self._launchers[api].ask(launch, machine.name)
        except GoogleAPICallError as error:
            if not is_duplicate(error):
                raise
        return Machine(str(machine), State.STARTING)

    @translated()
    def find(self, region: str, token: str, machine_id: str = "") -> Machine | None:
        if machine_id:
            machine = MachineId.parse(machine_id)
            return self._keepers[machine.api].find(machine, or_failed=True)
        found = self._search(region, token, Api, or_failed=True)
        return min(found, key=lambda machine: (machine.state is State.GONE, bool(machine.reason)), default=None)

    def equip(self, region: str, token: str, machine_id: str) -> None:
        """Every machine comes with its address."""
        if self.find(region, token, machine_id) is None:
            raise Unsure(f"machine {machine_id} is not listed")

    @translated()
    def start(self, region: str, machine_id: str) -> None:
        machine = MachineId.parse(machine_id)
        self._keepers[machine.api].start(machine)

    @translated()
    def things(self, region: str, token: str = "") -> list[Thing]:
        machines = [
            Thing(Kind.MACHINE, region, str(machine), its_token)
            for keeper in self._keepers.values()
            for zone in keeper.zones(region)
            for machine, its_token in keeper.owned(zone).items()
        ]
        return [thing for thing in (*machines, *self._policies.things(region)) if token in ("", thing.token)]

    @translated()
    def remove(self, thing: Thing) -> None:
        if thing.kind is Kind.PLACEMENT_GROUP:
            self._policies.remove(thing.region, thing.id)
        else:
            machine = MachineId.parse(thing.id)
            self._keepers[machine.api].remove(machine)

    def _search(self, region: str, token: str, apis: Iterable[Api], *, or_failed: bool) -> Iterator[Machine]:
        """`or_failed` counts a launch that GCP accepted and could not start."""
        for api in apis:
            for zone in self._keepers[api].zones(region):
                if found := self._keepers[api].find(MachineId(api, zone, name_for(token)), or_failed=or_failed):
                    yield found


def _api_for(offer: Offer) -> Api:
    if not NAME.fullmatch(offer.instance_type):
        raise Refused(f"{offer.instance_type[:100]!r} is not a type of machine on GCP")
    return Api.TPU if families.is_tpu(offer.instance_type) else Api.VM
