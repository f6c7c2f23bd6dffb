"""What a run that must wait keeps from later ones, and who may pass it all the same."""

from bisect import bisect_left
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from moorage_jobs import fit, gangs
from moorage_jobs.gangs import Group, Option
from moorage_jobs.queue import Waiter
from moorage_jobs.sharing import loads
from moorage_jobs.sharing.floor import Floor
from moorage_jobs.sharing.loads import Seat
from moorage_jobs.sharing.quotas import Holding, Purse

NEVER = datetime.max.replace(tzinfo=UTC)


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
        self._host_ids.update(reservation.host_ids)

    def barred(self, waiter: Waiter) -> AbstractSet[str]:
        """The hosts that it must stay off."""
        if not (waiter.preemptible or waiter.longest):
            return self._host_ids
        return set().union(*(each.host_ids for each in self._all if each.host_ids and not self._admits(each, waiter)))

    def leave_of(self, purse: Purse, waiter: Waiter) -> Purse:
        """What is left for it."""
        return purse.counting(each.earmark for each in self._all if each.earmark and not self._admits(each, waiter))

    def passed_by(self, seats: Sequence[Seat], purse: Purse) -> frozenset[str]:
        """The users of those whose hosts, or whose part of a quota, these seats would take."""
        host_ids = {host.id for host, _ in seats}
        lack = purse.counting(each.earmark for each in self._all if each.earmark).lack(loads.of_seats(seats))
        if not lack and host_ids.isdisjoint(self._host_ids):
            return frozenset()
        return frozenset(
            each.waiter.user
            for each in self._all
            if not host_ids.isdisjoint(each.host_ids) or (lack and each.earmark and _binds(purse, each.earmark))
        )

    def _admits(self, reservation: Reservation, passer: Waiter) -> bool:
        if passer.preemptible and reservation.groups and reservation.waiter.outranks(passer.priority, passer.sequence):
            return True
        start = self._start_of(reservation) if passer.longest and reservation.host_ids else None
        return start is not None and timedelta(seconds=passer.longest or 0) <= start - self._floor.now

    def _start_of(self, reservation: Reservation) -> datetime | None:
        """When it has room at the latest, judged by `max_duration`. None if nothing says."""
        if reservation not in self._starts:
            opens: dict[str, datetime] = {}
            for earlier in self._all[: self._all.index(reservation)]:
                if earlier.host_ids and not self._admits(earlier, reservation.waiter):
                    start = self._start_of(earlier) or NEVER
                    opens.update({each: max(start, opens.get(each, start)) for each in earlier.host_ids})
            ready = {
                (id(group), option[0].id): max(at, opens.get(option[0].id, at))
                for group in reservation.groups
                for option in group.options
                for at in [self._room_at(reservation.waiter, group, option)]
            }

            def has_room(at: datetime) -> bool:
                return gangs.can_cast(reservation.groups, lambda group, option: ready[id(group), option[0].id] <= at)

            times = sorted(set(ready.values()) - {NEVER})
            first = bisect_left(times, True, key=has_room)
            self._starts[reservation] = times[first] if first < len(times) else None
        return self._starts[reservation]

    def _room_at(self, waiter: Waiter, group: Group, option: Option) -> datetime:
        """It counts blocks, which can only err early, and so lets fewer pass."""
        host, need = option
        if not (need and self._floor.is_open(group, option)):
            return NEVER
        firm = (each for each in self._floor.occupants(host) if not each.tenant.yields_to(waiter))
        spare = host.blocks - fit.fewest_blocks(host, need)
        for ends_by, blocks in sorted(((each.tenant.ends_by or NEVER, each.blocks) for each in firm), reverse=True):
            if (spare := spare - blocks) < 0:
                return ends_by
        return self._floor.now


def _binds(purse: Purse, earmark: Holding) -> bool:
    return any((allowance.project, allowance.user) in earmark.scopes for allowance, _ in purse.accounts)
