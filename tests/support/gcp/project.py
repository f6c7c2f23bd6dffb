"""One project's records, and the calls about all but its machines and disks."""

import uuid

from tests.support.gcp.records import LINK, Operation, Record, invalid, not_found, page
from tests.support.simulated.faults import Fault

REGIONS = {"us-central1": "abc", "europe-west4": "ab"}
ZONES = [f"{region}-{letter}" for region, letters in REGIONS.items() for letter in letters]
# It has no GPUs, and the TPU API does not serve it.
PLAIN_ZONE = "us-central1-c"
GPU_FAMILIES = ("a2", "a3", "a4", "g2")
IMAGES = {
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): 10,
    ("deeplearning-platform-release", "common-cu129-ubuntu-2404-nvidia-580"): 100,
}


class Project:
    def __init__(self, cloud, name):
        self.cloud, self.name, self.path = cloud, name, f"projects/{name}"
        self.records, self.subnetworks, self.routers, self._requests = {}, [], [], {}
        for region in REGIONS:
            self.add_subnetwork("default", region, "default")

    def add_subnetwork(self, network, region, name, purpose="PRIVATE"):
        """Returns its link."""
        link = f"{LINK}{self.path}/regions/{region}/subnetworks/{name}"
        self.subnetworks.append({"network": self.network_link(network), "subnetwork": link, "purpose": purpose})
        return link

    def add_nat(self, network, region, *subnetworks):
        nat = {"name": "nat", "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES"}
        if subnetworks:
            nat |= {"sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS"}
            nat |= {"subnetworks": [{"name": link} for link in subnetworks]}
        self.routers.append({"region": region, "network": self.network_link(network), "nats": [nat]})

    def network_link(self, name):
        return f"{LINK}{self.path}/global/networks/{name}"

    def add(self, record):
        self.records[record.path] = record
        return record

    def insist_on_new(self, path):
        if path in self.records:
            raise Fault("alreadyExists", 409, f"The resource '{path}' already exists")
        return path

    def get(self, path):
        if path not in self.records or not self.records[path].is_known:
            raise not_found(path)
        return self.records[path]

    def under(self, folder):
        return [record for path, record in self.records.items() if path.startswith(f"{folder}/") and record.is_known]

    def scope(self, params):
        for key, known in (("zone", ZONES), ("region", REGIONS)):
            if key in params:
                if params[key] not in known:
                    raise not_found(params[key])
                return f"{self.path}/{key}s/{params[key]}"
        return f"{self.path}/global"

    def once(self, params, start):
        """A request id gets its first operation again, whatever else the request says."""
        key = uuid.UUID(params["requestId"]) if "requestId" in params else object()
        if key in self._requests:
            return self._requests[key].describe()
        self._requests[key], late = start()
        return self._requests[key].begin(late=late)


class Reservation(Record):
    def describe(self):
        used = sum(vm.reservation is self for vm in self.cloud.live_vms())
        facts = super().describe()
        return {**facts, "specificReservation": {**facts["specificReservation"], "inUseCount": str(used)}}


def getter(collection, key):
    return lambda project, params: project.get(f"{project.scope(params)}/{collection}/{params[key]}").describe()


def lister(collection):
    def answer(project, params):
        return page(params, [record.describe() for record in project.under(f"{project.scope(params)}/{collection}")])

    return answer


def _inserter(collection):
    def answer(project, params):
        scope = project.scope(params)
        path = project.insist_on_new(f"{scope}/{collection}/{params['body']['name']}")
        project.add(Record(project, path, params["body"]))
        return Operation(project, scope, "insert", path).begin()

    return answer


def _region(project, name):
    quotas = [
        {"metric": metric, "limit": limit, "usage": project.cloud.usage.get(metric, 0)}
        for metric, limit in project.cloud.quotas.items()
    ]
    zones = [f"{LINK}{project.path}/zones/{zone}" for zone in reversed(ZONES) if zone.startswith(name)]
    return {"name": name, "zones": zones, "quotas": quotas}


def _get_region(project, params):
    project.scope(params)
    return _region(project, params["region"])


def _get_machine_type(project, params):
    if params["zone"] == PLAIN_ZONE and params["machineType"].startswith(GPU_FAMILIES):
        raise not_found(params["machineType"])
    return {"name": params["machineType"]}


def _gpus(params):
    counts = {"a": 1, "b": 2, "c": 0}
    return [{"name": name} for name in ("nvidia-tesla-t4", "nvidia-l4")[: counts[params["zone"][-1]]]]


def _get_gpu(project, params):
    if (gpu := {"name": params["acceleratorType"]}) not in _gpus(params):
        raise not_found(params["acceleratorType"])
    return gpu


def _get_image(project, params):
    if (key := (params["project"], params["family"])) not in IMAGES:
        raise not_found(params["family"])
    return {"selfLink": f"{LINK}projects/{key[0]}/global/images/{key[1]}-v1", "diskSizeGb": str(IMAGES[key])}


def _delete_policy(project, params):
    scope = project.scope(params)
    policy = project.get(f"{scope}/resourcePolicies/{params['resourcePolicy']}")

    def work(done):
        if any(policy.path in vm.body.get("resourcePolicies", ()) for vm in project.cloud.live_vms()):
            raise Fault("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", 400, f"'{policy.path}' is already being used")
        policy.delete()
        done()

    return Operation(project, scope, "delete", policy.path, work).begin()


def _wait(project, params):
    """It answers at once, as GCP says that it may."""
    return project.records[f"{project.scope(params)}/operations/{params['operation']}"].look()


def check_subnetwork(cloud, card, zone):
    known = [each for project in cloud.projects.values() for each in project.subnetworks]
    wanted = {"network": LINK + card["network"], "subnetwork": LINK + card["subnetwork"], "purpose": "PRIVATE"}
    if wanted not in known or f"/regions/{zone[:-2]}/" not in card["subnetwork"]:
        raise invalid(f"Invalid subnetwork {card['subnetwork']}.")


ACTIONS = {
    "compute.regions.get": _get_region,
    "compute.regions.list": lambda project, params: page(params, [_region(project, name) for name in REGIONS]),
    "compute.machineTypes.get": _get_machine_type,
    "compute.acceleratorTypes.get": _get_gpu,
    "compute.acceleratorTypes.list": lambda project, params: page(params, _gpus(params)),
    "compute.images.getFromFamily": _get_image,
    "compute.subnetworks.listUsable": lambda project, params: page(params, project.subnetworks),
    "compute.routers.list": lambda project, params: page(
        params, [router for router in project.routers if router["region"] == params["region"]]
    ),
    "compute.firewalls.get": getter("firewalls", "firewall"),
    "compute.firewalls.insert": _inserter("firewalls"),
    "compute.reservations.get": getter("reservations", "reservation"),
    "compute.resourcePolicies.get": getter("resourcePolicies", "resourcePolicy"),
    "compute.resourcePolicies.list": lister("resourcePolicies"),
    "compute.resourcePolicies.insert": _inserter("resourcePolicies"),
    "compute.resourcePolicies.delete": _delete_policy,
    "compute.zoneOperations.list": lambda project, params: page(
        params, [each.describe() for each in reversed(project.under(f"{project.scope(params)}/operations"))]
    ),
    **{f"compute.{scope}Operations.wait": _wait for scope in ("zone", "region", "global")},
}
