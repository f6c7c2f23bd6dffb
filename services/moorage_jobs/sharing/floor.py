"""Who holds which blocks, as a plan goes on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from moorage.api.instances.v1.fleets_pb2 import Allocation, Instance
from moorage_jobs import fit, volume_choice
from moorage_jobs.eligibility import is_open
from moorage_jobs.estate import Estate, room_on
from moorage_jobs.gangs import Group, Option
from moorage_jobs.sharing.tenants import Tenant, Tenants


class Occupant(NamedTuple):
    allocation: Allocation
    blocks: int
    tenant: Tenant


class Floor:
    def __init__(
        self, estate: Estate, tenants: Tenants, released: Collection[str], settling: Collection[str], now: datetime
    ) -> None:
        self.now = now
        self.tenants = tenants
        self.leaving = dict(tenants.leaving)
        self._estate = estate
        self._settling = settling
        freed = {estate.holders[each] for each in released if each in estate.holders}
        self._room = estate.vacancies | {each: room_on(estate.known[each], released) for each in freed}
        self._closed: set[str] = set()
        self._occupants: dict[str, Sequence[Occupant]] = {}
        self._host_of: dict[str, str] = {}

    def roomy(self, groups: Sequence[Group]) -> list[Group]:
        """Without most of the hosts that are full."""
        return [group.among(self._room.keys()) for group in groups]

    def free(self, host: Instance) -> list[int]:
        return [] if host.id in self._settling else self._room.get(host.id, [])

    def is_open(self, group: Group, option: Option) -> bool:
        """It would take the node if it had room."""
        host, need = option
        return (
            bool(need)
            and is_open(host)
            and host.id not in self._closed
            and not volume_choice.obstacle(group.shape, host)
        )

    def seat(self, group: Group, option: Option) -> Allocation | None:
        host, need = option
        if not (need and (free := self.free(host)) and self.is_open(group, option)):
            return None
        return fit.choose(group.shape, need, host, free)

    def seat_beside(self, group: Group, option: Option, stays: Callable[[Tenant], bool]) -> Allocation | None:
        """Once the others have left."""
        host, need = option
        if not (need and self.is_open(group, option)):
            return None
        kept = [each.allocation for each in self.occupants(host) if stays(each.tenant)]
        return fit.choose(group.shape, need, host, fit.free_blocks(host, kept))

    def occupants(self, host: Instance) -> Sequence[Occupant]:
        """Without those that are leaving, and with those that this plan has let in. One object until that changes."""
        if host.id not in self._occupants:
            known = ((each, self.tenants.get(each.attempt_id)) for each in self._estate.allocations(host))
            staying = [(each, tenant) for each, tenant in known if tenant and tenant.id not in self.leaving]
            self._occupants[host.id] = [Occupant(each, len(each.blocks), tenant) for each, tenant in staying]
            self._host_of.update((tenant.id, host.id) for _, tenant in staying)
        return self._occupants[host.id]

    def occupy(self, host: Instance, allocation: Allocation, tenant: Tenant) -> None:
        self._occupants[host.id] = [*self.occupants(host), Occupant(allocation, len(allocation.blocks), tenant)]
        if free := self._room.get(host.id):
            self._room[host.id] = [each for each in free if each not in allocation.blocks]
            if not self._room[host.id]:
                del self._room[host.id]

    def evict(self, victims: Iterable[Tenant]) -> None:
        for victim in victims:
            self.leaving[victim.id] = victim._replace(is_preempted=True)
            if host_id := self._host_of.get(victim.id):
                self._occupants[host_id] = [each for each in self._occupants[host_id] if each.tenant.id != victim.id]

    def close(self, host_id: str) -> None:
        self._closed.add(host_id)
        self._room.pop(host_id, None)
