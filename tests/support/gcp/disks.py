"""Persistent disks."""

from tests.support.gcp.project import getter, lister
from tests.support.gcp.records import LINK, Operation, Record, invalid
from tests.support.simulated.drives import Drive
from tests.support.simulated.faults import Fault


class Disk(Record):
    user = _drive = None

    def attach(self, machine, device):
        if self.user:
            raise Fault("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", 400, f"The disk '{self.path}' is already being used")
        if machine.zone != self.place or not machine.takes_persistent_disks:
            raise invalid(f"The disk '{self.path}' cannot be used by {machine.type} in {machine.zone}.")
        self.user = machine
        if machine.guest:
            self._drive = self._drive or Drive(self.cloud.lab.folder / self.name)
            self._drive.plug(machine.guest.devices, f"google-{device}")

    def detach(self):
        """It does not wait for the machine."""
        if self._drive:
            self._drive.unplug(by_force=True)
        self.user = None

    def delete(self):
        if self._drive:
            self._drive.destroy()
        super().delete()

    def describe(self):
        users = [self.user.user_link] if self.user else []
        zone = LINK + self.path.partition("/disks/")[0]
        return {**super().describe(), "zone": zone, "status": "READY", "users": users}


def _insert(project, params):
    def start():
        scope, body = project.scope(params), params["body"]
        disk = Disk(project, project.insist_on_new(f"{scope}/disks/{body['name']}"), body)
        if int(body["sizeGb"]) < 10:
            raise invalid("Disk size cannot be smaller than 10 GB.")

        def work(done):
            if not project.cloud.quotas["SSD_TOTAL_GB"]:
                raise Fault("QUOTA_EXCEEDED", 403, "Quota 'SSD_TOTAL_GB' exceeded.  Limit: 0.0 in region.")
            project.add(disk)
            done()

        return Operation(project, scope, "insert", disk.path, work), False

    return project.once(params, start)


def _delete(project, params):
    scope = project.scope(params)
    disk = project.get(f"{scope}/disks/{params['disk']}")
    if disk.user:
        raise Fault("resourceInUseByAnotherResource", 400, f"The disk '{disk.path}' is already being used")
    disk.delete()
    return Operation(project, scope, "delete", disk.path).begin()


ACTIONS = {
    "compute.disks.get": getter("disks", "disk"),
    "compute.disks.list": lister("disks"),
    "compute.disks.insert": _insert,
    "compute.disks.delete": _delete,
}
