"""Compute Engine's operations. A call only starts one, and most failures come later, in its result."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError
from google.cloud import compute_v1
from google.cloud.compute_v1 import Operation

from moorage_clouds.errors import CloudError, Unsure
from moorage_clouds.gcp.failures import classified
from moorage_clouds.gcp.names import MachineId, last_part
from moorage_clouds.gcp.session import Session, call, listed


class Operations:
    def __init__(self, session: Session) -> None:
        self._session = session

    def outcome(self, operation: Operation) -> Operation:
        """It may still be under way. It was accepted, so a failure to follow it must not pass for a refusal."""
        if not is_done(operation):
            wait, scope = self._waiter(operation)
            with suppress(OSError, GoogleAPICallError, GoogleAuthError):
                return call(wait, project=self._session.project, operation=operation.name, **scope)
        return operation

    def finish(self, operation: Operation) -> None:
        operation = self.outcome(operation)
        if failure := failure_of(operation):
            raise failure
        if not is_done(operation):
            raise Unsure(f"GCP is still at `{operation.operation_type}` of {last_part(operation.target_link)}")

    def history(self, machine: MachineId) -> list[Operation]:
        """Oldest first. It outlasts the VM, and has what GCP did by itself too."""
        operations = self._session.client(compute_v1.ZoneOperationsClient)
        wanted = f'targetLink eq ".*/instances/{machine.name}"'
        found = listed(operations.list, project=self._session.project, zone=machine.zone, filter=wanted)
        return sorted(found, key=lambda operation: datetime.fromisoformat(operation.insert_time))

    def _waiter(self, operation: Operation) -> tuple[Callable[..., Operation], dict[str, str]]:
        client = self._session.client
        if operation.zone:
            return client(compute_v1.ZoneOperationsClient).wait, {"zone": last_part(operation.zone)}
        if operation.region:
            return client(compute_v1.RegionOperationsClient).wait, {"region": last_part(operation.region)}
        return client(compute_v1.GlobalOperationsClient).wait, {}


def is_done(operation: Operation) -> bool:
    return operation.status == Operation.Status.DONE


def failure_of(operation: Operation) -> CloudError | None:
    if not (errors := operation.error.errors):
        return None
    return classified(operation.http_error_status_code or 500, [error.code for error in errors], errors[0].message)
