"""Compute Engine's VMs, with the rules that its discovery document does not state."""

from tests.support.gcp.disks import Disk
from tests.support.gcp.machines import Machine
from tests.support.gcp.project import GPU_FAMILIES, check_subnetwork, getter, lister
from tests.support.gcp.records import LINK, Operation, invalid
from tests.support.simulated.faults import Fault

_STATUSES = {"starting": "STAGING", "running": "RUNNING", "stopped": "TERMINATED", "suspended": "SUSPENDED"}
_HYPERDISK_ONLY = ("c4-", "n4-", "m4-", "a4-", "a3-ultragpu-")
_COMPACT = ("a2-", "a3-", "a4-", "c4-", "g2-", "h3-", "n2-")


class Instance(Machine):
    api = "vm"

    def __init__(self, project, path, body):
        script = {item["key"]: item["value"] for item in body["metadata"]["items"]}["startup-script"]
        super().__init__(project, path, body, script, spot=body["scheduling"].get("provisioningModel") == "SPOT")
        self.type, self.user_link = body["machineType"].rpartition("/")[2], LINK + path
        self.takes_persistent_disks = not self.type.startswith(_HYPERDISK_ONLY)

    def launch(self, done):
        (disk,) = self.body["disks"]
        content = disk["initializeParams"]
        facts = {"sizeGb": content["diskSizeGb"], "sourceImage": content["sourceImage"], "labels": content["labels"]}
        self.boot_disk = self.project.add(Disk(self.project, self.path.replace("/instances/", "/disks/"), facts))
        self.boot_disk.user = self
        super().launch(done)

    def interrupt(self):
        with self.cloud.lock:
            self.operation("compute.instances.preempted").begin()
            self.shut_down()

    def delete(self):
        super().delete()
        self.boot_disk.user = None
        if self.body["disks"][0].get("autoDelete"):
            self.boot_disk.delete()

    def operation(self, verb, *work):
        return Operation(self.project, self.path.partition("/instances/")[0], verb, self.path, *work)

    def describe(self):
        card = {"networkIP": self.private_ip}
        if self.body["networkInterfaces"][0].get("accessConfigs"):
            card["accessConfigs"] = [{"natIP": self.address} if self.state == "running" else {}]
        return {
            "name": self.name,
            "status": _STATUSES.get(self.state, "STOPPING"),
            "labels": self.labels,
            "networkInterfaces": [card],
            "disks": [{"deviceName": device, "source": LINK + disk.path} for device, disk in self.disks.items()],
        }


def _insert(project, params):
    def start():
        path = project.insist_on_new(f"{project.scope(params)}/instances/{params['body']['name']}")
        vm, late = Instance(project, path, params["body"]), project.cloud.take_late_failure()
        _check_type(vm)
        _check_scheduling(vm)
        _check_cards(vm)

        def work(done):
            _find_room(vm, is_sold_out=late)
            project.add(vm).launch(done)

        return vm.operation("insert", work), late

    return project.once(params, start)


def _check_type(vm):
    disk_type = vm.body["disks"][0]["initializeParams"]["diskType"]
    if not vm.takes_persistent_disks and "/pd-" in disk_type:
        raise invalid(f"pd-balanced disk type cannot be used by {vm.type} machine type.")
    if vm.body.get("guestAccelerators") and not vm.type.startswith("n1-"):
        raise invalid(f"{vm.type} takes no further accelerators.")
    for policy in vm.body.get("resourcePolicies", ()):
        if not vm.type.startswith(_COMPACT) or policy.removeprefix(LINK) not in vm.project.records:
            raise invalid(f"{vm.type} cannot use the policy {policy}.")


def _check_scheduling(vm):
    scheduling = vm.body["scheduling"]
    migrates = scheduling.get("onHostMaintenance", "MIGRATE") == "MIGRATE"
    has_gpus = vm.type.startswith(GPU_FAMILIES) or vm.body.get("guestAccelerators")
    if migrates and (vm.spot or has_gpus or vm.type.startswith("h3-")):
        raise invalid("Such instances do not support live migration.")
    if not (migrates or vm.spot) and vm.type.startswith("e2-"):
        raise invalid("e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible.")
    if vm.spot and scheduling.get("automaticRestart", True):
        raise invalid("Spot instances cannot restart automatically.")


def _check_cards(vm):
    cards = vm.body["networkInterfaces"]
    for card in cards:
        check_subnetwork(vm.cloud, card, vm.zone)
    plain = [card["network"] for card in cards if card.get("nicType") != "MRDMA"]
    if len(set(plain)) < len(plain) or len({card["subnetwork"] for card in cards}) < len(cards):
        raise invalid("Networks must be distinct for NICs attached to a VM.")


def _find_room(vm, *, is_sold_out):
    cloud, affinity = vm.cloud, vm.body.get("reservationAffinity", {})
    if affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION":
        owner, _, name = affinity["values"][0].removeprefix("projects/").rpartition("/reservations/")
        home = cloud.projects[owner] if owner else vm.project
        reservation = home.records[f"{home.path}/zones/{vm.zone}/reservations/{name}"]
        counts = reservation.describe()["specificReservation"]
        if counts["inUseCount"] == counts["count"]:
            message = f"Specified reservations [{name}] do not have available resources for the request."
            raise Fault("CONDITION_NOT_MET", 412, message)
        vm.reservation = reservation
    elif not cloud.quotas["CPUS"]:
        raise Fault("QUOTA_EXCEEDED", 403, "Quota 'CPUS' exceeded.  Limit: 0.0 in region.")
    elif is_sold_out or vm.zone in cloud.sold_out:
        message = f"The zone '{vm.zone}' does not have enough resources available to fulfill the request.  Try later."
        raise Fault("ZONE_RESOURCE_POOL_EXHAUSTED", 503, message)


def _vm(project, params):
    return project.get(f"{project.scope(params)}/instances/{params['instance']}")


def _delete(project, params):
    vm = _vm(project, params)
    return vm.operation("delete", vm.terminate).begin()


def _start(project, params, verb="start", state="stopped"):
    vm = _vm(project, params)
    if vm.state != state:
        raise Fault("resourceNotReady", 400, f"The resource '{vm.path}' is not ready")

    def work(done):
        if not vm.reservation:
            _find_room(vm, is_sold_out=False)
        vm.start(done)

    return vm.operation(verb, work).begin()


def _attach_disk(project, params):
    vm, wanted = _vm(project, params), params["body"]
    disk = project.get(wanted["source"])
    assert not wanted.get("autoDelete"), "a volume would go with its machine"

    def work(done):
        vm.attach(disk, wanted["deviceName"])
        done()

    return vm.operation("attachDisk", work).begin()


def _detach_disk(project, params):
    vm = _vm(project, params)
    if params["deviceName"] not in vm.disks:
        raise invalid(f"No attached disk found with device name '{params['deviceName']}'")

    def work(done):
        vm.detach(params["deviceName"])
        done()

    return vm.operation("detachDisk", work).begin()


ACTIONS = {
    "compute.instances.get": getter("instances", "instance"),
    "compute.instances.list": lister("instances"),
    "compute.instances.insert": _insert,
    "compute.instances.delete": _delete,
    "compute.instances.start": _start,
    "compute.instances.resume": lambda project, params: _start(project, params, "resume", "suspended"),
    "compute.instances.attachDisk": _attach_disk,
    "compute.instances.detachDisk": _detach_disk,
}
