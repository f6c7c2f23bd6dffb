"""Admin policies: subclasses of `Policy`, installed as entry points of the group `moorage.policies`."""

from dataclasses import dataclass

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec

__all__ = ["FleetSpec", "GatewaySpec", "Origin", "Policy", "Refusal", "RunSpec", "VolumeSpec"]


@dataclass(frozen=True)
class Origin:
    """Where a spec comes from."""

    user: str
    project: str
    admin: bool = False
    """The user is a global admin."""


class Refusal(Exception):
    """Refuses the spec. The user sees its message."""


class Policy:
    """Each method may change the spec in place, or raise `Refusal`. One that is left out lets its specs pass.

    Plans call them too, so they should have no side effects, and give the same result for the same arguments.
    """

    def on_run(self, spec: RunSpec, origin: Origin) -> None:
        """For a task, a sweep, a service or a dev environment."""

    def on_fleet(self, spec: FleetSpec, origin: Origin) -> None:
        """For a fleet that a user applies."""

    def on_volume(self, spec: VolumeSpec, origin: Origin) -> None:
        """For a volume."""

    def on_gateway(self, spec: GatewaySpec, origin: Origin) -> None:
        """For a gateway."""
