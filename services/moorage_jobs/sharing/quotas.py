"""Whether quotas and budgets have room for a run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.jobs.v1.states_pb2 import Cause
from moorage.wire.allowances import breach_of, whose
from moorage_jobs.sharing.shares import Load, Scope, Use

NOTHING = Load()


class Holding(NamedTuple):
    """A load that counts against some scopes."""

    scopes: Sequence[Scope]
    load: Load


class Lack(NamedTuple):
    cause: Cause.Enum.ValueType
    why: str
    scope: Scope
    excess: Load
    is_passing: bool
    """It ends once other runs do."""


def scopes_of(project: str, user: str) -> tuple[Scope, Scope]:
    return (project, user), (project, "")


@dataclass(frozen=True)
class Purse:
    """The allowances that bind one user, the user's own first, each with what is held against it."""

    accounts: Sequence[tuple[Allowance, Load]] = ()

    @property
    def gpus_left(self) -> float:
        return min((each.gpus - held.gpus for each, held in self.accounts if each.HasField("gpus")), default=math.inf)

    @property
    def price_left(self) -> float | None:
        left = [max(0, each.price - held.price) for each, held in self.accounts if each.HasField("price")]
        return min(left, default=None)

    @property
    def spent(self) -> str:
        return next((each.spent for each, _ in self.accounts if each.spent), "")

    def counting(self, holdings: Iterable[Holding], times: int = 1) -> "Purse":
        accounts = list(self.accounts)
        for scopes, load in holdings if accounts else ():
            for index, (allowance, held) in enumerate(accounts):
                if (allowance.project, allowance.user) in scopes:
                    accounts[index] = allowance, held.plus(load, times)
        return Purse(accounts)

    def lack(self, need: Load) -> Lack | None:
        lacks = (_lack(allowance, held, need) for allowance, held in self.accounts)
        return min(filter(None, lacks), key=lambda lack: lack.is_passing, default=None)


class Meter:
    """Every user's use against every allowance, at one moment. A plan adds what it gives out."""

    def __init__(self, allowances: Iterable[Allowance], uses: Mapping[Scope, Use], now: datetime) -> None:
        self._allowances = {(each.project, each.user): each for each in allowances}
        self._uses = dict(uses)
        self._now = now
        self._held: defaultdict[Scope, Load] = defaultdict(Load)
        for scope, use in uses.items() if self._allowances else ():
            self._hold(scope, use.held)

    def share(self, scope: Scope) -> float:
        return use.share_at(self._now) if (use := self._uses.get(scope)) else 0

    def shares(self, project: str) -> dict[str, float]:
        """By user, the lightest first, without those who have none."""
        found = sorted((self.share(scope), scope[1]) for scope in self._uses if scope[0] == project)
        return {user: share for share, user in found if share}

    def purse(self, scope: Scope) -> Purse:
        bound = (each for each in scopes_of(*scope) if each in self._allowances)
        return Purse([(self._allowances[each], self._held[each]) for each in bound])

    def take(self, scope: Scope, load: Load) -> None:
        self._uses[scope] = self._uses.get(scope, Use(NOTHING, 0, self._now)).after(load, self._now)
        self._hold(scope, load)

    def _hold(self, scope: Scope, load: Load) -> None:
        for each in scopes_of(*scope):
            self._held[each] = self._held[each].plus(load)


def _lack(allowance: Allowance, held: Load, need: Load) -> Lack | None:
    scope, total = (allowance.project, allowance.user), held.plus(need)
    if need.price and allowance.spent:
        return Lack(Cause.budget, allowance.spent, scope, NOTHING, is_passing=False)
    if not (breach := breach_of(allowance, held, need)):
        return None
    if breach.of == "gpus":
        excess, is_passing = Load(gpus=total.gpus - allowance.gpus), need.gpus <= allowance.gpus
    else:
        excess, is_passing = Load(price=total.price - allowance.price), need.price <= allowance.price
    in_use = f", with {breach.held} in use" * is_passing
    why = f"The quota of {whose(allowance)} is {breach.most}{in_use}, and the run needs {breach.need}"
    return Lack(Cause.quota, why, scope, excess, is_passing)
