"""What a run that must wait keeps from later ones, and who may pass it all the same."""

from bisect import bisect_left
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from moorage_jobs import gangs
from moorage_jobs.gangs import Group, Option
from moorage_jobs.queue import Waiter
from moorage_jobs.sharing.floor import Floor
from moorage_jobs.sharing.quotas import Holding, Purse
from moorage_jobs.sharing.tenants import Tenant


@dataclass(eq=False)
class Reservation:
    waiter: Waiter
    groups: Sequence[Group]
    """Empty if no host could take it, so that nothing could be taken back for it."""
    host_ids: AbstractSet[str]
    """Empty if it waits for a quota."""
    earmark: Holding | None


class Reservations:
    """In the order of the queue."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self._all: list[Reservation] = []
        self._host_ids: set[str] = set()
        self._starts: dict[Reservation, datetime | None] = {}

    def add(self, reservation: Reservation) -> None:
        self._all.append(reservation)
        self._host_ids |= reservation.host_ids

    def barred(self, waiter: Waiter) -> AbstractSet[str]:
        """The hosts that it must stay off."""
        if not (waiter.preemptible or waiter.longest):
            return self._host_ids
        return set().union(*(each.host_ids for each in self._all if each.host_ids and not self._admits(each, waiter)))

    def leave_of(self, purse: Purse, waiter: Waiter) -> Purse:
        """What is left for it."""
        return purse.counting(each.earmark for each in self._all if each.earmark and not self._admits(each, waiter))

    def is_kept(self, host_id: str) -> bool:
        return host_id in self._host_ids

    def whole_of(self, purse: Purse) -> Purse:
        """What is left for one that passes nobody."""
        return purse.counting(each.earmark for each in self._all if each.earmark)

    def _admits(self, reservation: Reservation, passer: Waiter) -> bool:
        if passer.preemptible and reservation.groups and reservation.waiter.outranks(passer.priority, passer.sequence):
            return True
        start = self._start_of(reservation) if passer.longest and reservation.host_ids else None
        return start is not None and timedelta(seconds=passer.longest or 0) <= start - self._floor.now

    def _start_of(self, reservation: Reservation) -> datetime | None:
        """When it has room at the latest, judged by `max_duration`. None if nothing says."""
        if reservation not in self._starts:
            earlier = (each for each in self._all[: self._all.index(reservation)] if each.host_ids)
            ahead = [(each, self._start_of(each)) for each in earlier if not self._admits(each, reservation.waiter)]
            hosts = (host for group in reservation.groups for host, _ in group.options)
            ends = {tenant.ends_by for host in hosts for _, tenant in self._floor.occupants(host)}
            times = sorted(filter(None, {self._floor.now, *ends, *(start for _, start in ahead)}))
            first = bisect_left(times, True, key=partial(self._has_room, reservation, ahead))
            self._starts[reservation] = times[first] if first < len(times) else None
        return self._starts[reservation]

    def _has_room(
        self, reservation: Reservation, ahead: Sequence[tuple[Reservation, datetime | None]], at: datetime
    ) -> bool:
        kept = set().union(*(each.host_ids for each, start in ahead if start is None or start > at))

        def stays(tenant: Tenant) -> bool:
            return not tenant.yields_to(reservation.waiter) and (tenant.ends_by is None or tenant.ends_by > at)

        def is_usable(group: Group, option: Option) -> object:
            return option[0].id not in kept and self._floor.seat_beside(group, option, stays)

        return gangs.cast(reservation.groups, is_usable) is not None
