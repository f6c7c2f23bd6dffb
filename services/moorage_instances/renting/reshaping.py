"""What a new spec means for the machines that a fleet has rented."""

from collections.abc import Sequence

from moorage.api.instances.v1.spec_pb2 import Renting
from moorage.wire.fleet_rules import most_of
from moorage_instances.renting import terms
from moorage_instances.tables import Instance


def misfits(members: Sequence[Instance], renting: Renting) -> dict[str, str]:
    """Why each must go, by id. Above `max`, those without jobs go first."""
    reasons = {
        each.id: f"Its fleet's `{key}` no longer allows it"
        for each in members
        if (key := terms.mismatch(renting, each.rented.rental))
    }
    rest = sorted(
        (each for each in members if each.id not in reasons), key=lambda each: (not each.holdings, each.number)
    )
    return reasons | {each.id: "Its fleet's `nodes` was lowered" for each in rest[most_of(renting) :]}
