"""The simulated cloud's disks."""

from dataclasses import dataclass

from moorage_clouds import contract
from moorage_clouds.contract import State
from moorage_clouds.errors import NoQuota, Refused, Unsure
from tests.simulation.cloud_calls import LAG, ZONES, call, listing_time


@dataclass(eq=False)
class Disk:
    id: str
    token: str
    zone: str
    size: int
    listed_at: float
    ready_at: float
    machine: object = None
    is_attached: bool = False
    is_leaving: bool = False
    is_gone: bool = False


class Disks:
    def __init__(self, stage, promises, machines):
        self._stage, self._promises, self._machines = stage, promises, machines
        self.all = {}

    @call
    def zones(self, region):
        return ZONES

    @call
    def create(self, region, zone, size, token, name, tags, claim):
        stage = self._stage
        if not self._with_token(token):
            if stage.strikes("cloud-refuses", "cloud", name, 0.2):
                raise NoQuota("it has no room for a disk")
            if stage.strikes("cloud-acts-late", "cloud", name):
                stage.loop.later(stage.random.uniform(0, LAG / 2), self._make, token, zone, size)
                raise Unsure("it gave no answer in time")
        return self._describe(self._make(token, zone, size))

    @call
    def find(self, region, disk_id):
        return next((self._describe(disk) for disk in self._listed() if disk.id == disk_id), None)

    @call
    def owned(self, region):
        return list(map(self._describe, self._listed()))

    @call
    def attach(self, region, disk_id, machine_id):
        disk, machine = self.all[disk_id], self._machines.all[machine_id]
        if disk.is_gone or disk.machine not in (None, machine) or disk.zone != machine.zone:
            raise Refused("the disk is in use, or elsewhere")
        if machine.state in (State.ENDING, State.GONE):
            raise Refused("the machine has ended")
        if disk.machine is None:
            self._stage.note("cloud", f"attaches {disk.id} to {machine.id}")
            disk.machine = machine
            self._soon(self._arrive, disk, machine)

    @call
    def detach(self, region, disk_id, machine_id, *, force):
        disk = self.all[disk_id]
        if disk.machine and disk.machine.id == machine_id and not disk.is_leaving:
            self._stage.note("cloud", f"detaches {disk.id} from {machine_id}")
            self._promises.on_detach(disk)
            disk.is_attached, disk.is_leaving = False, True
            self._soon(self._leave, disk, disk.machine)

    @call
    def delete(self, region, disk_id):
        disk = self.all[disk_id]
        if disk.machine:
            raise Unsure("the disk is in use")
        self._promises.on_delete(disk)
        disk.is_gone = True

    def is_on(self, volume_id, machine):
        disk = self._with_token(volume_id)
        return bool(disk and disk.machine is machine and disk.is_attached)

    def attached(self):
        return [f"{disk.id} on {disk.machine.id}" for disk in self.all.values() if disk.machine]

    def drop_from(self, machine):
        for disk in self.all.values():
            self._leave(disk, machine)

    def _with_token(self, token):
        return next((each for each in self.all.values() if each.token == token), None)

    def _make(self, token, zone, size):
        if not (disk := self._with_token(token)):
            ready_at = self._stage.time() + self._stage.random.uniform(0, 3)
            disk = Disk(f"vol-{len(self.all)}", token, zone, size, listing_time(self._stage), ready_at)
            self.all[disk.id] = disk
            self._stage.note("cloud", f"makes {disk.id}")
        return disk

    def _listed(self):
        return [disk for disk in self.all.values() if not disk.is_gone and disk.listed_at <= self._stage.time()]

    def _soon(self, change, disk, machine):
        self._stage.loop.later(self._stage.random.uniform(0.2, 3), change, disk, machine)

    def _arrive(self, disk, machine):
        disk.is_attached |= disk.machine is machine and not disk.is_leaving

    def _leave(self, disk, machine):
        if disk.machine is machine:
            disk.machine, disk.is_attached, disk.is_leaving = None, False, False

    def _describe(self, disk):
        is_ready = disk.ready_at <= self._stage.time() and not disk.is_gone
        machine_id, device = disk.machine.id if disk.machine else "", f"/dev/{disk.id}" * disk.is_attached
        return contract.Disk(disk.id, disk.zone, disk.size, is_ready, disk.token, machine_id, device)
