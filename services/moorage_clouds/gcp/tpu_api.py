"""The TPU API's zones, nodes and operations."""

import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

from google.api_core.exceptions import GoogleAPICallError, exception_class_for_grpc_status
from google.cloud import common, tpu_v1, tpu_v2, tpu_v2alpha1
from google.rpc.code_pb2 import Code

from moorage_clouds.errors import CloudError, Unsure
from moorage_clouds.gcp.failures import classified
from moorage_clouds.gcp.names import MachineId, last_part
from moorage_clouds.gcp.session import Session, call, listed, look_up

PATIENCE = 60
POLL = 1

# A list of operations can be read only if every type in it is loaded, and other tools use the other versions.
_METADATA = {
    kind.pb().DESCRIPTOR.full_name: kind
    for kind in (module.OperationMetadata for module in (common, tpu_v1, tpu_v2, tpu_v2alpha1))
}


class Step(NamedTuple):
    """An operation on a node."""

    verb: str
    is_done: bool
    failure: CloudError | None


class TpuApi:
    def __init__(self, session: Session, *, is_wanted: bool) -> None:
        self._session = session
        self._is_wanted = is_wanted
        self.locations = cache(self._list_locations)
        self.serves = cache(self._is_worth_asking)

    @property
    def client(self) -> tpu_v2.TpuClient:
        return self._session.client(tpu_v2.TpuClient)

    def zones(self, region: str) -> list[str]:
        return [zone for zone in self._session.zones(region) if self.serves(zone)]

    def parent(self, zone: str) -> str:
        return f"projects/{self._session.project}/locations/{zone}"

    def path(self, machine: MachineId) -> str:
        return f"{self.parent(machine.zone)}/nodes/{machine.name}"

    def node(self, machine: MachineId) -> tpu_v2.Node | None:
        return look_up(self.client.get_node, name=self.path(machine))

    def nodes(self, zone: str) -> list[tpu_v2.Node]:
        return list(listed(self.client.list_nodes, "nodes", parent=self.parent(zone)))

    def history(self, machine: MachineId) -> list[Step]:
        """Oldest first. It outlasts the node."""
        steps = []
        for operation in listed(self.client.list_operations, "operations", name=self.parent(machine.zone)):
            if kind := _METADATA.get(operation.metadata.TypeName()):
                facts = kind.pb().FromString(operation.metadata.value)
                if facts.target.endswith(f"/nodes/{machine.name}"):
                    step = Step(facts.verb, operation.done, failure_of(operation))
                    steps.append((facts.create_time.ToNanoseconds(), step))
        return [step for _, step in sorted(steps, key=lambda pair: pair[0])]

    def finish(self, operation: Any) -> None:
        """This API has no call that waits."""
        deadline = time.monotonic() + PATIENCE
        while not (operation := call(self.client.get_operation, name=operation.name)).done:
            if time.monotonic() > deadline:
                raise Unsure(f"GCP is still at the TPU's {last_part(operation.name)}")
            time.sleep(POLL)
        if failure := failure_of(operation):
            raise failure

    def _list_locations(self) -> set[str]:
        with self._unless_unwanted():
            found = listed(self.client.list_locations, "locations", name=f"projects/{self._session.project}")
            return {location.location_id for location in found}
        return set()

    def _is_worth_asking(self, zone: str) -> bool:
        """TPUs that were rented before `tpu` was turned off are still looked after."""
        with self._unless_unwanted():
            return zone in self.locations() and (self._is_wanted or bool(self.nodes(zone)))
        return False

    def _unless_unwanted(self) -> AbstractContextManager[None, bool | None]:
        """Without `tpu` this API may be off, forbidden or out of reach, and that must not hold up VMs and disks."""
        return nullcontext() if self._is_wanted else suppress(GoogleAPICallError, OSError)


def failure_of(operation: Any) -> CloudError | None:
    if not (code := operation.error.code):
        return None
    return classified(exception_class_for_grpc_status(code).code or 500, [Code.Name(code)], operation.error.message)
