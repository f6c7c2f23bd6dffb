"""The contract's `Machines`, on EC2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_clouds.aws import reservations
from moorage_clouds.aws.addresses import Addresses
from moorage_clouds.aws.failures import ignoring, translated
from moorage_clouds.aws.instances import Instances, as_machine, has_ended, state_of
from moorage_clouds.aws.launcher import Launcher
from moorage_clouds.aws.placement_groups import PlacementGroups
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.spot_requests import SpotRequests, is_live
from moorage_clouds.aws.tags import Tags, token_of
from moorage_clouds.contract import Cause, Kind, Launch, Machine, Reservation, State, Survey, Thing, Wish
from moorage_clouds.errors import Refused, SoldOut, Unsure

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceTypeDef


class AwsMachines:
    def __init__(
        self, session: Session, tags: Tags, instances: Instances, launcher: Launcher, *, private: bool
    ) -> None:
        self._session = session
        self._tags = tags
        self._instances = instances
        self._launcher = launcher
        self._private = private
        self._addresses = Addresses(session, tags)
        self._placement_groups = PlacementGroups(session, tags)
        self._spot_requests = SpotRequests(session, tags)

    @translated()
    def locate(self, region: str, reservation: str) -> Reservation | None:
        found = reservations.find(self._session, region, reservation)
        return Reservation(region, found["AvailabilityZone"], found["InstanceType"]) if found else None

    @translated()
    def survey(self, wish: Wish) -> Survey:
        return self._launcher.survey(wish)

    @translated()
    def create(self, launch: Launch) -> Machine:
        region = launch.wish.offer.region
        # EC2 remembers a token for each zone, so in another zone it would make a second machine.
        if made := self.find(region, launch.token):
            return made
        with ignoring("IdempotentParameterMismatch"):  # sent before, perhaps when another image was the newest
            return as_machine(self._launcher.run(launch), private=self._private)
        if made := self.find(region, launch.token):
            return made
        raise Unsure("an earlier request made the machine, and it is not listed yet")

    @translated()
    def find(self, region: str, token: str, machine_id: str = "") -> Machine | None:
        instance = self._instances.by_token(region, token, machine_id) if token or machine_id else None
        return as_machine(instance, private=self._private) if instance else None

    @translated()
    def equip(self, region: str, token: str, machine_id: str) -> None:
        if self._private:
            return
        instance = self._instances.by_token(region, token, machine_id)
        if instance is None:
            raise Unsure(f"machine {machine_id} is not listed")
        if has_ended(instance) or instance.get("PublicIpAddress") or len(instance["NetworkInterfaces"]) < 2:
            return
        self._addresses.give(region, token, instance)

    @translated()
    def start(self, region: str, machine_id: str) -> None:
        instance = self._instances.by_id(region, machine_id)
        if instance is None or has_ended(instance):
            raise Refused(f"machine {machine_id} is gone")
        self._tags.insist(instance, f"machine {machine_id}")
        if as_machine(instance, private=self._private).cause is Cause.INTERRUPTED:
            raise SoldOut(f"AWS took back spot machine {machine_id}, and only AWS can start it again")
        if state_of(instance) not in (State.STARTING, State.RUNNING):
            self._session.ec2(region).start_instances(InstanceIds=[machine_id])

    @translated()
    def things(self, region: str, token: str = "") -> list[Thing]:
        # Requests before machines: one that relaunches in between is then listed as live, or its machine is.
        requests = self._spot_requests.owned(region, token)
        tokens = {request["SpotInstanceRequestId"]: token_of(request) for request in requests}
        machines = {
            instance["InstanceId"]: tokens[instance["SpotInstanceRequestId"]]
            for instance in self._instances.of_spot_requests(region, list(tokens))
        } | {instance["InstanceId"]: token_of(instance) for instance in self._instances.owned(region, token)}
        return [
            *(Thing(Kind.MACHINE, region, *machine) for machine in machines.items()),
            *(
                Thing(Kind.SPOT_REQUEST, region, request["SpotInstanceRequestId"], token_of(request))
                for request in requests
                if is_live(request)
            ),
            *self._addresses.things(region, token),
            *self._placement_groups.things(region, token),
        ]

    @translated()
    def remove(self, thing: Thing) -> None:
        match thing.kind:
            case Kind.MACHINE:
                instance = self._instances.by_id(thing.region, thing.id)
                if instance and state_of(instance) is not State.GONE:
                    self._terminate(thing.region, instance)
            case Kind.SPOT_REQUEST:
                self._spot_requests.remove(thing.region, thing.id)
            case Kind.ADDRESS:
                self._addresses.remove(thing.region, thing.id)
            case Kind.PLACEMENT_GROUP:
                self._placement_groups.remove(thing.region, thing.id)

    def _terminate(self, region: str, instance: InstanceTypeDef) -> None:
        machine_id, request_id = instance["InstanceId"], instance.get("SpotInstanceRequestId")
        request = self._spot_requests.find(region, request_id) if request_id else None
        if not (request and self._tags.owns(request)):  # a relaunched machine has only its request to vouch for it
            self._tags.insist(instance, f"machine {machine_id}")
        if request:
            self._spot_requests.cancel(region, request)  # first, or it would launch another
        elif request_id:
            raise Unsure(f"the spot request of machine {machine_id} is not listed yet")
        with ignoring("InvalidInstanceID.NotFound"):
            self._session.ec2(region).terminate_instances(InstanceIds=[machine_id])
