"""A quota, as jobs and instances both judge it. Otherwise one would rent a machine that the other may not use."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.units import count_of, dollars

# Three machines at $0.10 must fit in $0.30, whatever their sum rounds to.
SLACK = 1e-9


class Load(Protocol):
    @property
    def gpus(self) -> int: ...

    @property
    def price(self) -> float: ...


class Breach(NamedTuple):
    """Its amounts are in words."""

    of: Literal["gpus", "price"]
    most: str
    held: str
    need: str


def breach_of(allowance: Allowance, held: Load, need: Load) -> Breach | None:
    """What takes no GPU passes a full quota of GPUs, and what costs nothing passes every limit on money."""
    if need.gpus and allowance.HasField("gpus") and held.gpus + need.gpus > allowance.gpus:
        return Breach("gpus", count_of(allowance.gpus, "GPU"), str(held.gpus), str(need.gpus))
    if need.price and allowance.HasField("price") and held.price + need.price > allowance.price + SLACK:
        return Breach("price", f"{dollars(allowance.price)} an hour", dollars(held.price), dollars(need.price))
    return None


def whose(allowance: Allowance) -> str:
    return f"the user `{allowance.user}`" if allowance.user else f"the project `{allowance.project}`"
