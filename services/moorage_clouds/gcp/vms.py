"""Compute Engine's VMs, once they have been asked for."""

from typing import Any

from google.cloud import compute_v1

from moorage_clouds.contract import Cause, Machine, State
from moorage_clouds.errors import Refused, Unsure
from moorage_clouds.gcp.failures import never_started
from moorage_clouds.gcp.labels import TOKEN, Labels
from moorage_clouds.gcp.names import Api, MachineId, last_part
from moorage_clouds.gcp.operations import Operations, failure_of, is_done
from moorage_clouds.gcp.session import Session, call, listed, look_up

# One that is being repaired comes back by itself, as do those that are on their first way up.
_STATES = {
    "RUNNING": State.RUNNING,
    **dict.fromkeys(("DEPROVISIONING", "PENDING_STOP", "STOPPING", "SUSPENDING"), State.STOPPING),
    **dict.fromkeys(("STOPPED", "SUSPENDED", "TERMINATED"), State.STOPPED),
}
_PREEMPTED = "compute.instances.preempted"


class Vms:
    def __init__(self, session: Session, labels: Labels, *, private: bool) -> None:
        self._session = session
        self._labels = labels
        self._private = private
        self._operations = Operations(session)

    def zones(self, region: str) -> list[str]:
        return self._session.zones(region)

    def find(self, machine: MachineId, *, or_failed: bool) -> Machine | None:
        instance = self._get(machine)
        if instance and not self._labels.owns(instance.labels):
            return None
        if instance and instance.status == "RUNNING":
            return self._as_machine(machine, instance, State.RUNNING)
        # Its status does not say why it is down, and one that GCP could not start is removed without a word.
        history = self._operations.history(machine)
        if insert := next((each for each in reversed(history) if each.operation_type == "insert"), None):
            if not is_done(insert):
                return Machine(str(machine), State.STARTING)
            if failure := failure_of(insert):
                return never_started(str(machine), failure, is_listed=bool(instance)) if or_failed else None
        return self._after(machine, instance, [each for each in history if not failure_of(each)])

    def owned(self, zone: str) -> dict[MachineId, str]:
        """With their tokens."""
        found = listed(self._client.list, project=self._session.project, zone=zone, filter=self._labels.as_filter())
        return {MachineId(Api.VM, zone, instance.name): instance.labels.get(TOKEN, "") for instance in found}

    def start(self, machine: MachineId) -> None:
        instance = self._own(machine)
        if _STATES.get(instance.status) in (State.STOPPING, State.STOPPED):
            start = self._client.resume_unary if instance.status == "SUSPENDED" else self._client.start_unary
            if failure := failure_of(self._operations.outcome(call(start, **self._which(machine)))):
                raise failure

    def remove(self, machine: MachineId) -> None:
        if instance := self._get(machine):
            self._labels.insist(instance.labels, f"machine {machine}")
            look_up(self._client.delete_unary, **self._which(machine))

    def attach(self, machine: MachineId, disk: str) -> None:
        """`disk` is a path."""
        if not _attachment(self._own(machine), disk):
            wanted = compute_v1.AttachedDisk(source=disk, device_name=last_part(disk), auto_delete=False)
            self._operations.finish(
                call(self._client.attach_disk_unary, attached_disk_resource=wanted, **self._which(machine))
            )

    def detach(self, machine: MachineId, disk: str) -> None:
        # Before the VM is read: an attach that ended in between would leave the disk on it.
        if any(each.operation_type == "attachDisk" and not is_done(each) for each in self._operations.history(machine)):
            raise Unsure(f"a disk is still on its way to {machine}")
        instance = self._get(machine)
        if instance and (attached := _attachment(instance, disk)):
            which = {"device_name": attached.device_name, **self._which(machine)}
            if operation := look_up(self._client.detach_disk_unary, **which):
                self._operations.finish(operation)

    def _after(
        self, machine: MachineId, instance: compute_v1.Instance | None, history: list[compute_v1.Operation]
    ) -> Machine | None:
        kinds = [each.operation_type for each in history]
        if "delete" in kinds:
            state = State.ENDING if instance else State.GONE
        elif instance is None:
            return None
        elif any(each.operation_type in ("start", "resume") and not is_done(each) for each in history):
            state = State.STARTING
        else:
            state = _STATES.get(instance.status, State.STARTING)
        turns = [kind for kind in kinds if kind in ("start", _PREEMPTED)]
        if state is not State.STARTING and turns[-1:] == [_PREEMPTED]:
            return Machine(str(machine), state, cause=Cause.INTERRUPTED, reason="GCP preempted it")
        return self._as_machine(machine, instance, state) if instance else Machine(str(machine), state)

    def _as_machine(self, machine: MachineId, instance: compute_v1.Instance, state: State) -> Machine:
        card = instance.network_interfaces[0]
        public = next((access.nat_i_p for access in card.access_configs), "")
        return Machine(str(machine), state, card.network_i_p if self._private else public, card.network_i_p)

    def _own(self, machine: MachineId) -> compute_v1.Instance:
        if (instance := self._get(machine)) is None:
            raise Refused(f"machine {machine} is gone")
        self._labels.insist(instance.labels, f"machine {machine}")
        return instance

    def _get(self, machine: MachineId) -> compute_v1.Instance | None:
        return look_up(self._client.get, **self._which(machine))

    def _which(self, machine: MachineId) -> dict[str, Any]:
        return {"project": self._session.project, "zone": machine.zone, "instance": machine.name}

    @property
    def _client(self) -> compute_v1.InstancesClient:
        return self._session.client(compute_v1.InstancesClient)


def _attachment(instance: compute_v1.Instance, disk: str) -> compute_v1.AttachedDisk | None:
    return next((attached for attached in instance.disks if attached.source.endswith(disk)), None)
