"""Looks up EC2's instances, and reads their state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, where
from moorage_clouds.contract import Cause, Machine, State

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeDef

_STATES = {
    "pending": State.STARTING,
    "running": State.RUNNING,
    "stopping": State.STOPPING,
    "stopped": State.STOPPED,
    "shutting-down": State.ENDING,
    "terminated": State.GONE,
}
_CAUSES = {
    "Server.SpotInstanceShutdown": Cause.INTERRUPTED,
    "Server.SpotInstanceTermination": Cause.INTERRUPTED,
    "Server.InsufficientInstanceCapacity": Cause.SOLD_OUT,
    "Client.VolumeLimitExceeded": Cause.NO_QUOTA,
}
_NOT_GONE = where("instance-state-name", *(name for name, state in _STATES.items() if state is not State.GONE))
_VALUES_IN_A_FILTER = 100


class Instances:
    """Ids go into filters, which match nothing where a list of ids would fail."""

    def __init__(self, session: Session, tags: Tags) -> None:
        self._session = session
        self._tags = tags

    def by_id(self, region: str, machine_id: str) -> InstanceTypeDef | None:
        """Whoever made it."""
        return next(iter(self._list(region, where("instance-id", machine_id))), None)

    def by_token(self, region: str, token: str, machine_id: str = "") -> InstanceTypeDef | None:
        narrowed = [where("instance-id", machine_id)] if machine_id else []
        found = self._list(region, *self._tags.filters(token), *narrowed)
        return min(found, key=lambda instance: (has_ended(instance), instance["LaunchTime"]), default=None)

    def owned(self, region: str, token: str) -> list[InstanceTypeDef]:
        return self._list(region, *self._tags.filters(token), _NOT_GONE)

    def of_spot_requests(self, region: str, request_ids: list[str]) -> list[InstanceTypeDef]:
        batches = (request_ids[at : at + _VALUES_IN_A_FILTER] for at in range(0, len(request_ids), _VALUES_IN_A_FILTER))
        return [
            instance
            for batch in batches
            for instance in self._list(region, where("spot-instance-request-id", *batch), _NOT_GONE)
        ]

    def _list(self, region: str, *filters: FilterTypeDef) -> list[InstanceTypeDef]:
        pages = self._session.ec2(region).get_paginator("describe_instances").paginate(Filters=filters)
        return [instance for page in pages for batch in page["Reservations"] for instance in batch["Instances"]]


def state_of(instance: InstanceTypeDef) -> State:
    return _STATES[instance["State"]["Name"]]


def has_ended(instance: InstanceTypeDef) -> bool:
    return state_of(instance) in (State.ENDING, State.GONE)


def as_machine(instance: InstanceTypeDef, *, private: bool) -> Machine:
    state, private_ip = state_of(instance), instance.get("PrivateIpAddress", "")
    # The reason for the last stop lingers after a start.
    why = {} if state in (State.STARTING, State.RUNNING) else instance.get("StateReason", {})
    return Machine(
        instance["InstanceId"],
        state,
        address=private_ip if private else instance.get("PublicIpAddress", ""),
        private_ip=private_ip,
        cause=_CAUSES.get(why.get("Code", ""), Cause.OTHER),
        reason=why.get("Message", "").rstrip("."),
    )
