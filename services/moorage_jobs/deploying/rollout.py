"""Decides which replicas of a group start, and which are let go."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.api.jobs.v1.states_pb2 import ReplicaPhase

SURGE = 1


class Member(NamedTuple):
    number: int
    phase: ReplicaPhase.Enum.ValueType
    is_current: bool
    was_ready: bool


class Steps(NamedTuple):
    start: int
    retire: list[int]
    """By number."""


def next_steps(
    members: Sequence[Member], desired: int, max_unavailable: int = 0, *, has_no_room: bool = False
) -> Steps:
    """An outdated replica that has ever been ready stays until a successor serves, or has no room without it."""
    # Those that are least missed go first: outdated, then the least far along, then the newest.
    staying = sorted(
        (each for each in members if each.phase < ReplicaPhase.draining),
        key=lambda each: (each.is_current, each.phase, -each.number),
    )
    outdated = [each for each in staying if not each.is_current]
    current = [each for each in staying if each.is_current]
    surplus = max(0, len(current) - desired)
    retired = [*(each for each in outdated if not each.was_ready), *current[:surplus]]
    outdated, current = [each for each in outdated if each not in retired], current[surplus:]

    leaving = len(members) - len(staying)
    spare = len(outdated) + sum(each.phase == ReplicaPhase.serving for each in current) - desired
    is_dispensable = spare + max_unavailable > 0 or (outdated and outdated[0].phase == ReplicaPhase.unready)
    if has_no_room and is_dispensable and not (leaving or retired):  # one at a time, since its room may be enough
        spare = max(spare, 1)
    retired += outdated[: max(0, spare)]

    start = desired - len(current)
    if len(outdated) > max(0, spare):
        old = sum(not each.is_current for each in members)
        start = min(start, desired + SURGE - len(current) - old)
    return Steps(max(0, start), [each.number for each in retired])
