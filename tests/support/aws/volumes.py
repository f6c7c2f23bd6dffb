"""EBS volumes."""

from tests.support.aws.records import Record, tags_for
from tests.support.simulated.drives import Drive
from tests.support.simulated.faults import Fault


class Volume(Record):
    not_found = "InvalidVolume.NotFound"

    def __init__(self, region, zone, settings, tags, *, root=False):
        super().__init__(region, "vol", tags)
        self.zone, self.settings, self.root = zone, settings, root
        self.vm, self.device, self.detaching = None, "", False
        self._drive = None
        region.volumes[self.id] = self

    def attach(self, vm, device):
        self.vm, self.device = vm, device
        if vm.guest and not self.root:
            self._drive = self._drive or Drive(self.home.cloud.lab.folder / self.id)
            self._drive.plug(vm.guest.devices, f"nvme-Amazon_Elastic_Block_Store_{self.id.replace('-', '')}")

    def settle(self):
        if self.detaching and not self.home.cloud.stuck_detach and not (self._drive and self._drive.is_mounted()):
            self.detach()

    def detach(self, *, by_force=False):
        if self._drive:
            self._drive.unplug(by_force=by_force)
        self.vm, self.device, self.detaching = None, "", False

    def delete(self):
        if self._drive:
            self._drive.destroy()
        del self.home.volumes[self.id]

    def filterable(self):
        return {"volume-id": self.id, "attachment.instance-id": self.vm and self.vm.id}

    def attachment(self):
        state = "detaching" if self.detaching else "attached"
        facts = {"VolumeId": self.id, "InstanceId": self.vm.id, "Device": self.device, "State": state}
        return {**facts, "DeleteOnTermination": self.root}

    def describe(self):
        return {
            "VolumeId": self.id,
            "AvailabilityZone": self.zone,
            "Size": self.settings.get("Size") or self.settings["VolumeSize"],
            "VolumeType": self.settings.get("VolumeType", "gp2"),
            "Encrypted": self.settings.get("Encrypted", False),
            "SnapshotId": "snap-0123456789abcdef0" if self.root else "",
            "State": "in-use" if self.vm else "available",
            "Attachments": [self.attachment()] if self.vm else [],
            "Tags": self.tag_list(),
        }


def create_volume(view, params):
    region, zone = view.region, params["AvailabilityZone"]
    if zone not in [known.name for known in region.moto.describe_availability_zones()]:
        raise Fault("InvalidZone.NotFound", message=f"The zone '{zone}' does not exist.")
    volume = view.once(zone, lambda: Volume(region, zone, params, tags_for(params, "volume")))
    return {**volume.describe(), "State": "creating" if volume.id in region.volumes else "deleted"}


def describe_volumes(view, params):
    return {"Volumes": [volume.describe() for volume in view.select(view.region.volumes, Volume, params, "VolumeIds")]}


def attach_volume(view, params):
    volume, vm = view.get(view.region.volumes, params["VolumeId"], Volume), view.region.vms.get(params["InstanceId"])
    if vm is None:
        raise Fault("InvalidInstanceID.NotFound")
    if volume.vm:
        raise Fault("VolumeInUse", message=f"{volume.id} is already attached to an instance")
    if vm.state not in ("running", "stopped"):
        raise Fault("IncorrectState", message=f"Instance '{vm.id}' is not 'running'.")
    if vm.zone != volume.zone:
        raise Fault("InvalidVolume.ZoneMismatch")
    if (device := params["Device"]) in [other.device for other in vm.volumes()]:
        message = f"Invalid value '{device}' for unixDevice. Attachment point {device} is already in use"
        raise Fault("InvalidParameterValue", message=message)
    volume.attach(vm, device)
    return {**volume.attachment(), "State": "attaching"}


def detach_volume(view, params):
    volume = view.get(view.region.volumes, params["VolumeId"], Volume)
    if volume.vm is None:
        raise Fault("IncorrectState", message=f"Volume '{volume.id}' is in the 'available' state.")
    if volume.vm.id != params.get("InstanceId", volume.vm.id):
        raise Fault("InvalidAttachment.NotFound")
    volume.detaching = True
    reply = volume.attachment()
    if params.get("Force"):
        volume.detach(by_force=True)
    volume.settle()
    return reply


def delete_volume(view, params):
    volume = view.get(view.region.volumes, params["VolumeId"], Volume)
    if volume.vm:
        raise Fault("VolumeInUse", message=f"Volume {volume.id} is currently attached to {volume.vm.id}")
    volume.delete()
    return {}


ACTIONS = (create_volume, describe_volumes, attach_volume, detach_volume, delete_volume)
