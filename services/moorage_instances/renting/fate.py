"""Decides what to do about a rented machine, given what its provider says of it."""

import enum
from dataclasses import dataclass

from moorage_clouds.contract import Cause, Machine, State


class Step(enum.Enum):
    WAIT = enum.auto()
    EQUIP = enum.auto()
    WAKE = enum.auto()
    GIVE_UP = enum.auto()
    """Its jobs are lost, and it is to be terminated."""
    TERMINATE = enum.auto()
    BURY = enum.auto()
    """It is gone."""


@dataclass(frozen=True)
class Standing:
    """What Moorage knows of it."""

    is_fresh: bool
    """It was asked for so lately that its provider may not list it."""
    is_booting: bool
    is_doomed: bool
    owes: bool
    """It may hold a job, or a result that was never acknowledged."""
    silent_too_long: bool
    """While its provider said that it ran, or was being repaired."""


def next_step(standing: Standing, found: Machine | None) -> Step:
    if found is None:
        return Step.WAIT if standing.is_fresh else Step.BURY
    if found.state == State.GONE:
        return Step.BURY
    if standing.is_doomed:
        return Step.WAIT if found.state == State.ENDING else Step.TERMINATE
    if found.state == State.STARTING:
        return Step.GIVE_UP if standing.silent_too_long else Step.WAIT
    if found.state == State.RUNNING:
        return Step.GIVE_UP if standing.silent_too_long else Step.WAIT if found.address else Step.EQUIP
    if found.state == State.ENDING or found.cause == Cause.INTERRUPTED or standing.is_booting or not standing.owes:
        return Step.GIVE_UP
    return Step.WAKE if found.state == State.STOPPED else Step.WAIT
