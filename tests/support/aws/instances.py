"""The calls about instances and spot requests, with the checks that EC2 makes of a launch."""

from tests.support.aws.placement import Group, Reservation
from tests.support.aws.records import tags_for
from tests.support.aws.vms import VM, SpotRequest
from tests.support.simulated.faults import Fault

# On-demand, then spot.
QUOTA_CODES = {"g": ("L-DB2E81BA", "L-3819A6DF"), "p": ("L-417A185B", "L-7212CCBC"), "": ("L-1216C47A", "L-34B43A08")}


def run_instances(view, params):
    wanted = params["NetworkInterfaces"][0]["SubnetId"]
    subnet = next((subnet for subnet in view.region.moto.describe_subnets() if subnet.id == wanted), None)
    if subnet is None:
        raise Fault("InvalidSubnetID.NotFound")
    fresh = []

    def launch():
        _check(view, params, subnet)
        spot = params.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
        request = SpotRequest(view.region, params) if spot else None
        fresh.append(VM(view.region, params, view.flat_params, subnet.availability_zone, request))
        return fresh[0]

    reply = {"Instances": [view.once(subnet.availability_zone, launch).describe()]}
    for vm in fresh:
        vm.launch()
    return reply


def describe_instances(view, params):
    return {
        "Reservations": [
            {"Instances": [vm.describe()]} for vm in view.select(view.region.vms, VM, params, "InstanceIds")
        ]
    }


def terminate_instances(view, params):
    for vm in view.select(view.region.vms, VM, params, "InstanceIds"):
        vm.terminate()
    return {}


def stop_instances(view, params):
    for vm in view.select(view.region.vms, VM, params, "InstanceIds"):
        vm.stop("Client.UserInitiatedShutdown")
    return {}


def start_instances(view, params):
    for vm in view.select(view.region.vms, VM, params, "InstanceIds"):
        if vm.state not in ("stopped", "pending", "running"):
            raise Fault("IncorrectInstanceState")
        if vm.state == "stopped":
            if vm.reason == "Server.SpotInstanceShutdown":
                raise Fault("IncorrectSpotRequestState")
            vm.start()
    return {}


def describe_spot_instance_requests(view, params):
    found = view.select(view.region.spot_requests, SpotRequest, params, "SpotInstanceRequestIds")
    return {"SpotInstanceRequests": [request.describe() for request in found]}


def cancel_spot_instance_requests(view, params):
    for request in view.select(view.region.spot_requests, SpotRequest, params, "SpotInstanceRequestIds"):
        request.cancel()
    return {}


def _check(view, params, subnet):
    moto, zone, name = view.region.moto, subnet.availability_zone, params["InstanceType"]
    offerings = moto.describe_instance_type_offerings("availability-zone", {"instance-type": [name]})
    if zone not in [offering["Location"] for offering in offerings]:
        raise Fault("Unsupported", message=f"Your requested instance type ({name}) is not supported in {zone}.")
    (facts,) = moto.describe_instance_types([name])
    for kind in ("instance", "volume", "network-interface", "spot-instances-request"):
        tags_for(params, kind)
    _check_image(view.region, params, facts)
    _check_interfaces(moto, params["NetworkInterfaces"], subnet, facts["NetworkInfo"])
    _check_market(params)
    _check_group(view, params, zone, facts)
    if target := params.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget"):
        _check_reservation(
            view.get(view.region.reservations, target["CapacityReservationId"], Reservation), params, zone
        )
    else:
        _check_quota(view.region, name, params.get("InstanceMarketOptions", {}).get("MarketType") == "spot")


def _check_image(region, params, facts):
    image = region.images.get(params["ImageId"])
    if image is None:
        raise Fault("InvalidAMIID.NotFound")
    if image.architecture not in facts["ProcessorInfo"]["SupportedArchitectures"]:
        raise Fault("InvalidParameterValue", message="The architecture of the instance type does not match the AMI's.")
    (disk,) = params["BlockDeviceMappings"]
    if disk["DeviceName"] != image.root_device or disk["Ebs"]["VolumeSize"] < image.size:
        raise Fault("InvalidBlockDeviceMapping")
    if len(params.get("UserData", "")) > 16_384 * 4 / 3 + 3:
        raise Fault("InvalidParameterValue", message="User data is limited to 16384 bytes")


def _check_interfaces(moto, interfaces, subnet, facts):
    for group_id in {group_id for interface in interfaces for group_id in interface.get("Groups", ())}:
        group = moto.get_security_group_from_id(group_id)
        if group is None or group.vpc_id != subnet.vpc_id:
            raise Fault("InvalidGroup.NotFound")
    if len(interfaces) > 1 and any(interface.get("AssociatePublicIpAddress") for interface in interfaces):
        raise Fault("InvalidParameterCombination", message="A public address needs a single network interface.")
    slots = {(interface.get("NetworkCardIndex", 0), interface["DeviceIndex"]) for interface in interfaces}
    efas = sum(interface.get("InterfaceType", "").startswith("efa") for interface in interfaces)
    if (
        len(slots) < len(interfaces)
        or max(slots)[0] >= facts["MaximumNetworkCards"]
        or efas > facts.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
        or interfaces[0].get("InterfaceType") == "efa-only"
    ):
        raise Fault("InvalidParameterValue", message="The instance type cannot have these network interfaces.")


def _check_market(params):
    market = params.get("InstanceMarketOptions", {})
    options = market.get("SpotOptions", {})
    if market.get("MarketType") == "spot":
        stops = "stop" in (options.get("InstanceInterruptionBehavior"), params.get("InstanceInitiatedShutdownBehavior"))
        if stops != (options.get("SpotInstanceType") == "persistent"):
            raise Fault("InvalidParameterCombination", message="Only a persistent request can stop, and it must.")
    elif tags_for(params, "spot-instances-request"):
        raise Fault("InvalidParameterValue", message="There is no spot request to tag.")


def _check_group(view, params, zone, facts):
    if name := params.get("Placement", {}).get("GroupName"):
        group = view.get(view.region.groups, name, Group)
        if group.strategy not in facts["PlacementGroupInfo"]["SupportedStrategies"]:
            raise Fault("InvalidParameterCombination", message="The instance type does not support this strategy.")
        if any(member.zone != zone for member in group.members()):
            raise Fault("InvalidParameterValue", message="The placement group is in another Availability Zone.")


def _check_reservation(reservation, params, zone):
    market = params.get("InstanceMarketOptions", {}).get("MarketType")
    asked = zone, params["InstanceType"], params.get("Placement", {}).get("Tenancy", "default"), market
    if asked != (
        reservation.zone,
        reservation.type,
        reservation.tenancy,
        "capacity-block" if reservation.block else None,
    ):
        raise Fault("InvalidParameterValue", message="The request does not match the Capacity Reservation.")
    if reservation.state != "active" or reservation.room() < 1:
        raise Fault("ReservationCapacityExceeded")


def _check_quota(region, name, spot):
    def code_of(instance_type, is_spot):
        return QUOTA_CODES.get(instance_type[0], QUOTA_CODES[""])[is_spot]

    code = code_of(name, spot)
    running = [vm for vm in region.vms.values() if vm.state in ("pending", "running")]
    types = [name, *(vm.type for vm in running if code_of(vm.type, vm.spot) == code)]
    facts = {one["InstanceType"]: one for one in region.moto.describe_instance_types(list(set(types)))}
    if sum(facts[one]["VCpuInfo"]["DefaultVCpus"] for one in types) > region.cloud.quotas[code]:
        raise Fault("MaxSpotInstanceCountExceeded" if spot else "VcpuLimitExceeded")


ACTIONS = (
    run_instances,
    describe_instances,
    terminate_instances,
    stop_instances,
    start_instances,
    describe_spot_instance_requests,
    cancel_spot_instance_requests,
)
