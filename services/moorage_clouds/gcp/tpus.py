"""TPU VMs, once they have been asked for. Compute Engine's API does not show them."""

import threading
from typing import NamedTuple
from weakref import WeakValueDictionary

from google.cloud import tpu_v2

from moorage_clouds.contract import Cause, Machine, State
from moorage_clouds.errors import Refused, SoldOut, Unsure
from moorage_clouds.gcp.failures import never_started
from moorage_clouds.gcp.labels import PREFIX, TOKEN, Labels
from moorage_clouds.gcp.names import Api, MachineId, last_part
from moorage_clouds.gcp.session import call, look_up
from moorage_clouds.gcp.tpu_api import TpuApi

_Node = tpu_v2.Node.State
_STATES = {
    _Node.READY: State.RUNNING,
    _Node.STOPPING: State.STOPPING,
    **dict.fromkeys((_Node.STOPPED, _Node.PREEMPTED, _Node.TERMINATED, _Node.HIDING, _Node.HIDDEN), State.STOPPED),
    _Node.DELETING: State.ENDING,
}
_BEYOND_STARTING = (_Node.PREEMPTED, _Node.TERMINATED)
# This API names a disk's device by its turn, and does not say which that was. So each turn is kept in a label.
_SLOT = f"{PREFIX}disk-"
# A node's disks are written as one list, so two changes at once would lose one.
_turns: WeakValueDictionary[MachineId, threading.Lock] = WeakValueDictionary()
_turns_lock = threading.Lock()


class Holder(NamedTuple):
    machine: MachineId
    device_name: str


class Tpus:
    def __init__(self, api: TpuApi, labels: Labels, *, private: bool) -> None:
        self._api = api
        self._labels = labels
        self._private = private

    def zones(self, region: str) -> list[str]:
        return self._api.zones(region)

    def find(self, machine: MachineId, *, or_failed: bool) -> Machine | None:
        if node := self._api.node(machine):
            if not self._labels.owns(node.labels):
                return None
            if node.state != _Node.DELETING:
                return self._as_machine(machine, node)
        # One that GCP could not start is removed without a word.
        steps = [step for step in self._api.history(machine) if step.verb in ("create", "delete")]
        if steps and steps[-1].verb == "create":
            if failure := steps[-1].failure:
                return never_started(str(machine), failure, is_listed=bool(node)) if or_failed else None
            return None if steps[-1].is_done else Machine(str(machine), State.STARTING)
        return Machine(str(machine), State.ENDING if node else State.GONE) if node or steps else None

    def owned(self, zone: str) -> dict[MachineId, str]:
        """With their tokens."""
        nodes = (node for node in self._api.nodes(zone) if self._labels.owns(node.labels))
        return {MachineId(Api.TPU, zone, last_part(node.name)): node.labels.get(TOKEN, "") for node in nodes}

    def start(self, machine: MachineId) -> None:
        node = self._own(machine)
        if node.state in _BEYOND_STARTING:
            raise SoldOut(f"GCP took back {machine}, and a TPU cannot be started after that")
        if _STATES.get(node.state) in (State.STOPPING, State.STOPPED):
            call(self._api.client.start_node, name=self._api.path(machine))

    def remove(self, machine: MachineId) -> None:
        if node := self._api.node(machine):
            self._labels.insist(node.labels, f"machine {machine}")
            if node.state != _Node.DELETING:
                look_up(self._api.client.delete_node, name=self._api.path(machine))

    def holders(self, zone: str) -> dict[str, Holder]:
        """By the names of the disks that TPUs have, whoever made them."""
        return {
            disk: Holder(MachineId(Api.TPU, zone, last_part(node.name)), _device_name(node, disk))
            for node in (self._api.nodes(zone) if self._api.serves(zone) else ())
            for disk in _disks_of(node)
        }

    def attach(self, machine: MachineId, disk: str) -> None:
        """`disk` is a path."""
        with _turn_at(machine):
            self._insist_on_quiet(machine)
            node = self._own(machine)
            if last_part(disk) in (present := _disks_of(node)):
                return
            if present != [node.labels.get(f"{_SLOT}{slot}") for slot in range(1, len(present) + 1)]:
                raise Refused(f"{machine} has kept some of its disks, so the device of another would be in doubt")
            labels = {key: value for key, value in node.labels.items() if not key.startswith(_SLOT)}
            labels |= {f"{_SLOT}{slot}": name for slot, name in enumerate([*present, last_part(disk)], 1)}
            if labels != dict(node.labels):
                self._update(machine, labels=labels)
            added = tpu_v2.AttachedDisk(source_disk=disk, mode=tpu_v2.AttachedDisk.DiskMode.READ_WRITE)
            self._update(machine, data_disks=[*node.data_disks, added])

    def detach(self, machine: MachineId, disk: str) -> None:
        with _turn_at(machine):
            self._insist_on_quiet(machine)
            node = self._api.node(machine)
            if node is None or last_part(disk) not in _disks_of(node):
                return
            if node.state not in (*_BEYOND_STARTING, _Node.DELETING):  # those take no update, and let go as they end
                staying = [each for each in node.data_disks if last_part(each.source_disk) != last_part(disk)]
                self._update(machine, data_disks=staying)

    def _insist_on_quiet(self, machine: MachineId) -> None:
        """Before the node is read, since what is under way would make that stale."""
        if any(step.verb == "update" and not step.is_done for step in self._api.history(machine)):
            raise Unsure(f"{machine} is still being changed")

    def _update(self, machine: MachineId, **fields: object) -> None:
        node = tpu_v2.Node(name=self._api.path(machine), **fields)
        self._api.finish(call(self._api.client.update_node, node=node, update_mask={"paths": list(fields)}).operation)

    def _own(self, machine: MachineId) -> tpu_v2.Node:
        if (node := self._api.node(machine)) is None:
            raise Refused(f"machine {machine} is gone")
        self._labels.insist(node.labels, f"machine {machine}")
        return node

    def _as_machine(self, machine: MachineId, node: tpu_v2.Node) -> Machine:
        state = _STATES.get(node.state, State.STARTING)
        if node.state == _Node.PREEMPTED:
            return Machine(str(machine), state, cause=Cause.INTERRUPTED, reason="GCP preempted it")
        worker = next(iter(node.network_endpoints), tpu_v2.NetworkEndpoint())
        address = worker.ip_address if self._private else worker.access_config.external_ip
        return Machine(str(machine), state, address, worker.ip_address)


def _turn_at(machine: MachineId) -> threading.Lock:
    with _turns_lock:
        return _turns.setdefault(machine, threading.Lock())


def _disks_of(node: tpu_v2.Node) -> list[str]:
    return [last_part(disk.source_disk) for disk in node.data_disks]


def _device_name(node: tpu_v2.Node, disk: str) -> str:
    slots = (key.removeprefix(_SLOT) for key, value in node.labels.items() if key.startswith(_SLOT) and value == disk)
    return next((f"persistent-disk-{slot}" for slot in slots), "")
