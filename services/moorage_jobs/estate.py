"""Every host at one moment, indexed so that a job costs the same however many hosts there are."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from moorage.api.instances.v1.fleets_pb2 import Allocation, Instance
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage_jobs import fit
from moorage_jobs.eligibility import is_open
from moorage_jobs.roster import Roster


@dataclass(frozen=True)
class Estate:
    """Replaced on each change and never altered, so that a transaction's thread can read it."""

    known: Mapping[str, Instance] = field(default_factory=dict)
    roster: Roster = field(default_factory=Roster)
    holders: dict[str, str] = field(default_factory=dict)
    """The host of each attempt that has blocks."""
    vacancies: dict[str, list[int]] = field(default_factory=dict)
    """The free blocks of each host that has some, and takes new jobs."""
    forsaken: frozenset[str] = frozenset()
    """The hosts that are gone and still have blocks handed out."""

    @classmethod
    def of(cls, hosts: Collection[Instance]) -> "Estate":
        return cls().after(hosts)

    def after(self, news: Collection[Instance]) -> "Estate":
        holders, vacancies, changed = self.holders.copy(), self.vacancies.copy(), {host.id: host for host in news}
        for host_id in changed.keys() & self.known.keys():
            vacancies.pop(host_id, None)
            for allocation in self.known[host_id].allocations:
                if holders.get(allocation.attempt_id) == host_id:
                    del holders[allocation.attempt_id]
        for host in news:
            holders.update(dict.fromkeys((each.attempt_id for each in host.allocations), host.id))
            if free := room_on(host):
                vacancies[host.id] = free
        forsaken = self.forsaken.difference(changed) | {host.id for host in news if host.allocations and is_gone(host)}
        return Estate({**self.known, **changed}, self.roster.after(news), holders, vacancies, forsaken)

    def only(self, hosts: Iterable[Instance]) -> "Estate":
        """As a run sees it that may use no other hosts."""
        return replace(self, roster=self.roster.only(hosts))

    def allocations(self, host: Instance) -> Sequence[Allocation]:
        return self.known[host.id].allocations


def room_on(host: Instance, released: Collection[str] = ()) -> list[int]:
    if not is_open(host):
        return []
    return fit.free_blocks(host, [held for held in host.allocations if held.attempt_id not in released])


def is_gone(host: Instance) -> bool:
    return host.contact == Contact.lost or host.status == InstanceStatus.terminated
