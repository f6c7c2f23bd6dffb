"""Elastic IPs. One takes on its machine's own address, so that it leads nowhere else."""

from tests.support.aws.records import Record, tags_for
from tests.support.simulated.faults import Fault


class Address(Record):
    not_found = "InvalidAllocationID.NotFound"

    def __init__(self, region, tags):
        super().__init__(region, "eipalloc", tags)
        self.vm = None

    def filterable(self):
        return {"allocation-id": self.id}

    def describe(self):
        facts = {"AllocationId": self.id, "Domain": "vpc", "PublicIp": "192.0.2.1", "Tags": self.tag_list()}
        if self.vm:
            link = self.id.replace("eipalloc", "eipassoc")
            facts |= {"PublicIp": self.vm.address, "InstanceId": self.vm.id, "AssociationId": link}
        return facts


def allocate_address(view, params):
    address = Address(view.region, tags_for(params, "elastic-ip"))
    view.region.addresses[address.id] = address
    return address.describe()


def associate_address(view, params):
    address = view.get(view.region.addresses, params["AllocationId"], Address)
    vm = next((vm for vm in view.region.vms.values() if vm.interfaces[0] == params["NetworkInterfaceId"]), None)
    if vm is None or vm.state == "terminated":
        raise Fault("InvalidNetworkInterfaceID.NotFound")
    if vm.state not in ("running", "stopped"):
        raise Fault("IncorrectInstanceState")
    for other in vm.elastic_ips():
        other.vm = None
    address.vm = vm
    return address.describe()


def describe_addresses(view, params):
    found = view.select(view.region.addresses, Address, params, "AllocationIds")
    return {"Addresses": [address.describe() for address in found]}


def release_address(view, params):
    if view.get(view.region.addresses, params["AllocationId"], Address).vm:
        raise Fault("InvalidIPAddress.InUse")
    del view.region.addresses[params["AllocationId"]]
    return {}


ACTIONS = (allocate_address, associate_address, describe_addresses, release_address)
