"""Which running work is warned or stopped for what it costs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage_jobs.sharing.quotas import scopes_of
from moorage_jobs.sharing.tenants import Tenants


@dataclass
class Curbs:
    """By attempt."""

    warnings: dict[str, str] = field(default_factory=dict)
    """An empty one takes the last back."""
    over_budget: dict[str, str] = field(default_factory=dict)
    over_max_cost: set[str] = field(default_factory=set)
    next_at: datetime | None = None

    def is_due(self, deadline: datetime | None, now: datetime) -> bool:
        if deadline and deadline > now:
            self.next_at = min(deadline, self.next_at or deadline)
        return deadline is not None and deadline <= now


def decide(tenants: Tenants, allowances: Iterable[Allowance], now: datetime) -> Curbs:
    curbs, spent = Curbs(), {(each.project, each.user): each for each in allowances if each.spent}
    for tenant in tenants if spent else tenants.watched.values():
        if tenant.is_leaving:
            continue
        own = [spent[scope] for scope in scopes_of(*tenant.scope) if scope in spent]
        if own and not any(node.load.price for node in tenants.gang_of(tenant)):
            own = []
        worst = min(own, key=lambda each: (not each.HasField("stop_time"), each.stop_time.seconds), default=None)
        stop_at = worst.stop_time.ToDatetime(now.tzinfo) if worst and worst.HasField("stop_time") else None
        warning = worst.spent + (f". It is stopped at {stop_at:%H:%M:%S} UTC" if stop_at else "") if worst else ""
        if curbs.is_due(tenant.stop_at, now):
            curbs.over_max_cost.add(tenant.id)
        elif warning != tenant.warning:  # even when it is too late, so that each stop has its warning on record
            curbs.warnings[tenant.id] = warning
        elif worst and curbs.is_due(stop_at, now):
            curbs.over_budget[tenant.id] = worst.spent
    return curbs
