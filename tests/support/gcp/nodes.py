"""The TPU API."""

import itertools

from google.rpc.code_pb2 import Code

from tests.support.gcp.guests import TpuGuest
from tests.support.gcp.machines import Machine
from tests.support.gcp.project import PLAIN_ZONE, ZONES, check_subnetwork
from tests.support.gcp.records import LINK, Operation, checked_labels, invalid, not_found, page
from tests.support.simulated.faults import Fault

LOCATIONS = [zone for zone in ZONES if zone != PLAIN_ZONE]
RUNTIMES = {"v3-8": "tpu-ubuntu2204-base", "v5litepod-1": "v2-alpha-tpuv5-lite", "v6e-1": "v2-alpha-tpuv6e"}
_STATES = {"starting": "CREATING", "running": "READY"}


class NodeOperation(Operation):
    def describe(self):
        # GCP sends this type, and not the one that the API's own protos declare.
        metadata = {"@type": "type.googleapis.com/google.cloud.common.OperationMetadata", "target": self.target}
        metadata |= {"verb": self.verb, "createTime": f"{self.time:%FT%TZ}"}
        facts = {"name": self.path, "metadata": metadata, "done": self.is_done}
        if self.fault:
            code = Code.Value(self.fault.code if self.fault.code in Code.keys() else "INVALID_ARGUMENT")  # noqa: SIM118
            facts["error"] = {"code": code, "message": self.fault.message}
        return facts


class Node(Machine):
    api, guest_kind = "tpu", TpuGuest

    def __init__(self, project, path, body):
        spot = body.get("schedulingConfig", {}).get("spot", False)
        super().__init__(project, path, body, body["metadata"]["startup-script"], spot=spot)
        self.type, self.is_preempted = body["acceleratorType"], False
        self.user_link = f"{LINK}projects/tenant-tp/zones/{self.zone}/instances/t1v-n-{self.name[-8:]}-w-0"
        self.takes_persistent_disks = not self.type.startswith("v6e")

    def interrupt(self):
        with self.cloud.lock:
            self.is_preempted = True
            self.shut_down()

    def operation(self, verb, work):
        return NodeOperation(self.project, self.path.partition("/nodes/")[0], verb, self.path, work)

    def set_disks(self, paths):
        """Each new one gets the first device that is free."""
        for device in [device for device, disk in self.disks.items() if disk.path not in paths]:
            self.detach(device)
        for disk in [disk for disk in map(self.project.get, paths) if disk.user is not self]:
            devices = (f"persistent-disk-{number}" for number in itertools.count(1))
            self.attach(disk, next(device for device in devices if device not in self.disks))

    def describe(self):
        is_preempted = self.is_preempted and self.state != "deleting"
        worker = {"ipAddress": self.private_ip}
        if self.body["networkConfig"].get("enableExternalIps"):
            worker["accessConfig"] = {"externalIp": self.address}
        return {
            "name": self.path,
            "state": "PREEMPTED" if is_preempted else _STATES.get(self.state, self.state.upper()),
            "labels": self.labels,
            "networkEndpoints": [worker] if self.state == "running" else [],
            "dataDisks": [{"sourceDisk": disk.path, "mode": "READ_WRITE"} for disk in self.disks.values()],
        }


def check_access(project, path):
    if not project.cloud.has_tpu_api:
        raise Fault("PERMISSION_DENIED", 403, "Cloud TPU API has not been used in this project, or it is disabled.")
    if path.count("/") > 2 and path.split("/")[3] not in LOCATIONS:
        raise Fault("PERMISSION_DENIED", 403, f"Permission denied on '{path}' (or it may not exist).")


def _create(project, params):
    cloud, path = project.cloud, project.insist_on_new(f"{params['parent']}/nodes/{params['nodeId']}")
    node, late = Node(project, path, params["body"]), cloud.take_late_failure()
    check_subnetwork(cloud, node.body["networkConfig"], node.zone)
    if RUNTIMES.get(node.type) != node.body["runtimeVersion"]:
        raise invalid(f"The runtime {node.body['runtimeVersion']} is not for {node.type}.")
    if not cloud.quotas["TPU_LITE_PODSLICE_V5"]:
        raise Fault(
            "RESOURCE_EXHAUSTED", 429, "Quota limit 'TPUV5sLitepodPerProjectPerZoneForTPUAPI' has been exceeded."
        )

    def work(done):
        if late or node.zone in cloud.sold_out:
            message = f'There is no more capacity in the zone "{node.zone}"; you can try in another zone'
            raise Fault("RESOURCE_EXHAUSTED", 429, message)
        project.add(node).launch(done)

    return node.operation("create", work).begin(late=late)


def _patch(project, params):
    node, fields, body = project.get(params["name"]), params["updateMask"].split(","), params["body"]
    assert set(fields) <= {"labels", "dataDisks"}, fields
    if node.describe()["state"] not in ("READY", "STOPPED"):
        raise invalid(f"update is not supported while in state {node.describe()['state']}")

    def work(done):
        if "labels" in fields:
            node.labels = checked_labels(body["labels"])
        if "dataDisks" in fields:
            node.set_disks([disk["sourceDisk"] for disk in body.get("dataDisks", ())])
        done()

    return node.operation("update", work).begin()


def _start(project, params):
    node = project.get(params["name"])
    if node.describe()["state"] != "STOPPED":
        raise invalid(f"start is not supported while in state {node.describe()['state']}")
    return node.operation("start", node.start).begin()


def _delete(project, params):
    node = project.get(params["name"])
    return node.operation("delete", node.terminate).begin()


def _get_type(project, params):
    if params["name"].rpartition("/")[2] not in RUNTIMES:
        raise not_found(params["name"])
    return {"name": params["name"]}


def _lister(collection, key):
    def answer(project, params):
        return page(params, [each.describe() for each in project.under(f"{params[key]}/{collection}")], collection)

    return answer


ACTIONS = {
    "tpu.locations.list": lambda project, params: page(
        params, [{"locationId": zone} for zone in LOCATIONS], "locations"
    ),
    "tpu.acceleratorTypes.get": _get_type,
    "tpu.nodes.create": _create,
    "tpu.nodes.get": lambda project, params: project.get(params["name"]).describe(),
    "tpu.nodes.list": _lister("nodes", "parent"),
    "tpu.nodes.patch": _patch,
    "tpu.nodes.start": _start,
    "tpu.nodes.delete": _delete,
    "tpu.operations.get": lambda project, params: project.records[params["name"]].look(),
    "tpu.operations.list": _lister("operations", "name"),
}
