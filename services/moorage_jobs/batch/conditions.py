"""Whether the runs that another depends on have ended as it needs."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.api.jobs.v1.batch_pb2 import Condition
from moorage.api.jobs.v1.states_pb2 import RunStatus

NAMES_SHOWN = 5

_ENDINGS = {RunStatus.done: "has succeeded", RunStatus.failed: "has failed", RunStatus.terminated: "did not finish"}
_WANTED = {
    Condition.CONDITION_UNSPECIFIED: ("succeed", {RunStatus.done}),
    Condition.CONDITION_FAILURE: ("fail", {RunStatus.failed}),
    Condition.CONDITION_EITHER: ("finish", {RunStatus.done, RunStatus.failed}),
}


class Upstream(NamedTuple):
    name: str
    status: RunStatus.Enum.ValueType
    on: Condition.ValueType


def unmet(upstreams: Sequence[Upstream]) -> str:
    """Why it can never start. Empty if it still may."""
    for name, status, on in upstreams:
        verb, wanted = _WANTED[on]
        if status in _ENDINGS and status not in wanted:
            return f"It needs `{name}` to {verb}, and that run {_ENDINGS[status]}"
    return ""


def awaited(upstreams: Sequence[Upstream]) -> str:
    phrases = [f"`{name}` to {_WANTED[on][0]}" for name, status, on in upstreams if status not in _ENDINGS]
    return ", ".join(phrases[:NAMES_SHOWN]) + f" and {len(phrases) - NAMES_SHOWN} more" * (len(phrases) > NAMES_SHOWN)
