"""Decides whether the quotas and budgets of a project and a user leave room to rent something."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.units import dollars
from moorage.wire.allowances import SLACK, breach_of, whose


class Load(NamedTuple):
    gpus: int = 0
    price: float = 0
    user: str = ""

    @classmethod
    def of(cls, offers: Iterable[Offer], user: str = "") -> "Load":
        offers = list(offers)
        return cls(sum(offer.gpu.count for offer in offers), sum(offer.price for offer in offers), user)


NOTHING = Load()


class Lack(NamedTuple):
    need: Load
    why: str


@dataclass(frozen=True)
class Headroom:
    allowances: Sequence[Allowance] = ()
    """The project's and the user's."""
    loads: Mapping[str, Load] = field(default_factory=dict)
    """All that the project has rented or is about to, by id."""
    spare_price: float | None = None

    @property
    def is_limited(self) -> bool:
        return bool(self.allowances) or self.spare_price is not None

    @property
    def spent(self) -> str:
        return next((each.spent[0].lower() + each.spent[1:] for each in self.allowances if each.spent), "")

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(repr((self.allowances, sorted(self.loads.items()), self.spare_price)).encode()).digest()

    def lack(self, need: Load) -> Lack | None:
        if need.price and self.spent:
            return Lack(need, self.spent)
        for allowance, used in self._uses:
            if breach := breach_of(allowance, used, need):
                quota = f"the quota of {whose(allowance)}, {breach.most}"
                return Lack(need, f"{quota}, has no room to rent {breach.need} more")
        if need.price and self.spare_price is not None and need.price > self.spare_price + SLACK:
            return Lack(need, f"what other runs hold leaves its quota no room for {dollars(need.price)} an hour more")
        return None

    def sift(
        self, offers: Sequence[Offer], *, count: int, beside: Load = NOTHING, has_tried: bool = False
    ) -> tuple[list[Offer], Lack | None]:
        """The offers of which `count` fit, and what keeps out the first of the others that is worth waiting for.

        Once those that fit have failed, the trouble is capacity, and one that passes a whole quota is no way out.
        """
        fitting, first, unused = [], None, Headroom(self.allowances)
        for offer in offers:
            need = Load(beside.gpus + count * offer.gpu.count, beside.price + count * offer.price)
            if not (lack := self.lack(need)):
                fitting.append(offer)
            elif not first and (self.spent or not has_tried or not unused.lack(need)):
                first = lack
        return fitting, first

    def without(self, ids: Collection[str]) -> "Headroom":
        return replace(self, loads={key: load for key, load in self.loads.items() if key not in ids})

    def to_give_up(self, need: Load, idle: Sequence[str]) -> list[str]:
        """Those of `idle` whose end makes room, keeping the earlier ones where it can. None if all are too few."""
        given_up = list(idle)
        if self.without(given_up).lack(need):
            return []
        for key in idle:
            if not self.without(rest := [each for each in given_up if each != key]).lack(need):
                given_up = rest
        return given_up

    @cached_property
    def _uses(self) -> list[tuple[Allowance, Load]]:
        uses = []
        for allowance in self.allowances:
            loads = [load for load in self.loads.values() if allowance.user in ("", load.user)]
            uses.append((allowance, Load(sum(load.gpus for load in loads), sum(load.price for load in loads))))
        return uses
