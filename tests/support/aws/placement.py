"""Placement groups and capacity reservations."""

from tests.support.aws.records import Record, tags_for
from tests.support.simulated.faults import Fault


class Group(Record):
    not_found = "InvalidPlacementGroup.Unknown"

    def __init__(self, region, params):
        super().__init__(region, "pg", tags_for(params, "placement-group"))
        self.name, self.strategy = params["GroupName"], params["Strategy"]

    def members(self):
        return [vm for vm in self.home.vms.values() if vm.group == self.name and vm.state != "terminated"]

    def filterable(self):
        return {"group-name": self.name}

    def describe(self):
        facts = {"GroupId": self.id, "GroupName": self.name, "Strategy": self.strategy, "State": "available"}
        return {**facts, "Tags": self.tag_list()}


class Reservation(Record):
    not_found = "InvalidCapacityReservationId.NotFound"
    is_known = True

    def __init__(self, region, zone, instance_type, count, block, state, tenancy):
        super().__init__(region, "cr", {})
        self.zone, self.type, self.count, self.block = zone, instance_type, count, block
        self.state, self.tenancy = state, tenancy

    def room(self):
        holders = (vm for vm in self.home.vms.values() if vm.reservation == self.id)
        return self.count - sum(vm.state in ("pending", "running") for vm in holders)

    def filterable(self):
        return {"state": self.state}

    def describe(self):
        return {
            "CapacityReservationId": self.id,
            "AvailabilityZone": self.zone,
            "InstanceType": self.type,
            "State": self.state,
            "Tenancy": self.tenancy,
            "TotalInstanceCount": self.count,
            "AvailableInstanceCount": self.room(),
            "ReservationType": "capacity-block" if self.block else "default",
        }


def create_placement_group(view, params):
    if params["GroupName"] in view.region.groups:
        raise Fault("InvalidPlacementGroup.Duplicate")
    group = view.region.groups[params["GroupName"]] = Group(view.region, params)
    return {"PlacementGroup": group.describe()}


def describe_placement_groups(view, params):
    return {"PlacementGroups": [one.describe() for one in view.select(view.region.groups, Group, params, "GroupNames")]}


def delete_placement_group(view, params):
    if view.get(view.region.groups, params["GroupName"], Group).members():
        raise Fault("InvalidPlacementGroup.InUse")
    del view.region.groups[params["GroupName"]]
    return {}


def describe_capacity_reservations(view, params):
    if not all(key.startswith("cr-") for key in params.get("CapacityReservationIds", ())):
        raise Fault("InvalidCapacityReservationId.Malformed")
    found = view.select(view.region.reservations, Reservation, params, "CapacityReservationIds")
    return {"CapacityReservations": [reservation.describe() for reservation in found]}


ACTIONS = (create_placement_group, describe_placement_groups, delete_placement_group, describe_capacity_reservations)
