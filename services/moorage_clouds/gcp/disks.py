"""The contract's `Disks`, on zonal persistent disks. A disk's id is its name."""

from collections.abc import Mapping

from google.api_core.exceptions import GoogleAPICallError
from google.cloud import compute_v1

from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage_clouds.contract import Disk
from moorage_clouds.errors import Refused, Unsure
from moorage_clouds.gcp.failures import as_final, is_duplicate, translated
from moorage_clouds.gcp.labels import TOKEN, Labels
from moorage_clouds.gcp.names import NAME, Api, MachineId, last_part, name_for, request_id
from moorage_clouds.gcp.operations import Operations, failure_of
from moorage_clouds.gcp.session import Session, call, listed, look_up
from moorage_clouds.gcp.tpus import Holder, Tpus
from moorage_clouds.gcp.vm_launcher import checked_size
from moorage_clouds.gcp.vms import Vms

SMALLEST = 10


class GcpDisks:
    def __init__(self, session: Session, labels: Labels, vms: Vms, tpus: Tpus) -> None:
        self._session = session
        self._labels = labels
        self._tpus = tpus
        self._keepers: dict[Api, Vms | Tpus] = {Api.VM: vms, Api.TPU: tpus}
        self._operations = Operations(session)

    @translated()
    def zones(self, region: str) -> list[str]:
        """A disk ties its runs to its zone, so those with more kinds of GPU come first."""
        kinds, project = self._session.client(compute_v1.AcceleratorTypesClient), self._session.project
        zones = self._session.zones(region)
        return sorted(zones, key=lambda zone: -len(list(listed(kinds.list, project=project, zone=zone))))

    @translated()
    def create(
        self, region: str, zone: str, size: int, token: str, name: str, tags: Mapping[str, str], claim: ClaimOptions
    ) -> Disk:
        # A name and a request id hold within a zone, so in another the token would make a second disk.
        if made := self.find(region, name_for(token)):
            return made
        if zone not in self._session.zones(region):
            raise Refused(f"{region} has the zones {', '.join(self._session.zones(region))}, and not {zone}")
        disk = compute_v1.Disk(
            name=name_for(token),
            size_gb=checked_size(max(size, SMALLEST)),
            type_=f"zones/{zone}/diskTypes/pd-balanced",
            labels=self._labels.for_new(name, token, tags),
        )
        where = {"project": self._session.project, "zone": zone}
        try:
            operation = call(self._client.insert_unary, disk_resource=disk, request_id=request_id(token, zone), **where)
        except GoogleAPICallError as error:
            if not is_duplicate(error):
                raise
        else:
            if failure := failure_of(self._operations.outcome(operation)):
                raise as_final(failure)
        return Disk(disk.name, zone, disk.size_gb, ready=False, token=token)

    @translated()
    def find(self, region: str, disk_id: str) -> Disk | None:
        disk = self._by_name(region, disk_id)
        return self._as_disk(disk, self._tpus.holders(last_part(disk.zone))) if disk else None

    @translated()
    def owned(self, region: str) -> list[Disk]:
        found = []
        for zone in self._session.zones(region):
            disks = listed(self._client.list, project=self._session.project, zone=zone, filter=self._labels.as_filter())
            if volumes := [disk for disk in disks if not disk.source_image]:  # only a machine's own has an image
                holders = self._tpus.holders(zone)
                found += [self._as_disk(disk, holders) for disk in volumes]
        return found

    @translated()
    def attach(self, region: str, disk_id: str, machine_id: str) -> None:
        machine = MachineId.parse(machine_id)
        self._keepers[machine.api].attach(machine, self._path(machine.zone, disk_id))

    @translated()
    def detach(self, region: str, disk_id: str, machine_id: str, *, force: bool) -> None:
        """GCP never waits for the machine to let go, so there is nothing to force."""
        machine = MachineId.parse(machine_id)
        self._keepers[machine.api].detach(machine, self._path(machine.zone, disk_id))

    @translated()
    def delete(self, region: str, disk_id: str) -> None:
        if (disk := self._by_name(region, disk_id)) is None:
            return
        self._labels.insist(disk.labels, f"disk {disk_id}")
        zone = last_part(disk.zone)
        if holder := self._as_disk(disk, self._tpus.holders(zone)).machine_id:
            raise Unsure(f"disk {disk_id} is still attached to {holder}")
        which = {"project": self._session.project, "zone": zone, "disk": disk_id}
        if disk.status != "DELETING" and (operation := look_up(self._client.delete_unary, **which)):
            self._operations.finish(operation)

    def _by_name(self, region: str, name: str) -> compute_v1.Disk | None:
        zones = self._session.zones(region) if NAME.fullmatch(name) else []
        answers = (look_up(self._client.get, project=self._session.project, zone=zone, disk=name) for zone in zones)
        if len(found := list(filter(None, answers))) > 1:
            raise Refused(f"{' and '.join(last_part(disk.zone) for disk in found)} each have a disk named {name}")
        return found[0] if found else None

    def _as_disk(self, disk: compute_v1.Disk, on_tpus: Mapping[str, Holder]) -> Disk:
        zone, user = last_part(disk.zone), next(iter(disk.users), "")
        holder = on_tpus.get(disk.name)
        if not holder and user.startswith(f"{disk.zone}/instances/"):  # a TPU's VM is in a project of Google's
            holder = Holder(MachineId(Api.VM, zone, last_part(user)), disk.name)
        return Disk(
            disk.name,
            zone,
            disk.size_gb,
            ready=disk.status == "READY",
            token=disk.labels.get(TOKEN, "") if self._labels.owns(disk.labels) else "",
            machine_id=str(holder.machine) if holder else user,
            device=f"/dev/disk/by-id/google-{holder.device_name}" if holder and holder.device_name else "",
        )

    def _path(self, zone: str, name: str) -> str:
        return f"projects/{self._session.project}/zones/{zone}/disks/{name}"

    @property
    def _client(self) -> compute_v1.DisksClient:
        return self._session.client(compute_v1.DisksClient)
