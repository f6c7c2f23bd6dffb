"""The attempts that have a host."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from collections.abc import Set as AbstractSet
from datetime import datetime
from typing import NamedTuple

from moorage_jobs.queue import Waiter
from moorage_jobs.sharing.quotas import Holding, scopes_of
from moorage_jobs.sharing.shares import Load, Scope


class Tenant(NamedTuple):
    id: str
    run_id: str
    scope: Scope
    priority: int
    sequence: int
    load: Load
    since: datetime
    ends_by: datetime | None = None
    preemptible: bool = False
    passed: Collection[str] = ()
    """The users of the runs that it started ahead of."""
    is_leaving: bool = False
    is_preempted: bool = False
    stop_at: datetime | None = None
    warning: str = ""

    @property
    def holding(self) -> Holding:
        return Holding(scopes_of(*self.scope), self.load)

    def yields_to(self, waiter: Waiter) -> bool:
        if waiter.user in self.passed:
            return self.preemptible and waiter.outranks(self.priority, self.sequence)
        return self.preemptible and waiter.priority > self.priority


class Tenants:
    """Indexed so that a plan which preempts nothing need look at none."""

    def __init__(self) -> None:
        self._all: dict[str, Tenant] = {}
        self._runs: defaultdict[str, dict[str, Tenant]] = defaultdict(dict)
        self._preemptible: defaultdict[str, dict[str, Tenant]] = defaultdict(dict)
        self.leaving: dict[str, Tenant] = {}
        self.watched: dict[str, Tenant] = {}
        """Those that have a `max_cost` or a warning."""

    def __contains__(self, attempt_id: str) -> bool:
        return attempt_id in self._all

    def __iter__(self) -> Iterator[Tenant]:
        return iter(self._all.values())

    @property
    def ids(self) -> AbstractSet[str]:
        return self._all.keys()

    def get(self, attempt_id: str) -> Tenant | None:
        return self._all.get(attempt_id)

    def gang_of(self, tenant: Tenant) -> Collection[Tenant]:
        return self._runs[tenant.run_id].values()

    def preemptible_in(self, project: str) -> Collection[Tenant]:
        return self._preemptible[project].values()

    def add(self, tenant: Tenant) -> None:
        self.discard(tenant.id)
        self._all[tenant.id] = self._runs[tenant.run_id][tenant.id] = tenant
        if tenant.preemptible:
            self._preemptible[tenant.scope[0]][tenant.id] = tenant
        if tenant.is_leaving:
            self.leaving[tenant.id] = tenant
        elif tenant.stop_at or tenant.warning:
            self.watched[tenant.id] = tenant

    def discard(self, attempt_id: str) -> None:
        if tenant := self._all.pop(attempt_id, None):
            for index in (self._runs[tenant.run_id], self._preemptible[tenant.scope[0]], self.leaving, self.watched):
                index.pop(attempt_id, None)
            if not self._runs[tenant.run_id]:
                del self._runs[tenant.run_id]
