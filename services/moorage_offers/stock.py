"""The offers of backends that have no catalog: what is free on their nodes just now, cut to the size of a search."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from moorage.api.common.v1.resources_pb2 import Resources
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.wire.messages import copy_of
from moorage_chassis.vault import Vault
from moorage_clouds import providers
from moorage_clouds.contract import Cluster, Node, Owner
from moorage_clouds.errors import CloudError, Refused
from moorage_offers.tables import Backend

PATIENCE = 10.0


class Stock(NamedTuple):
    offers: list[Offer]
    problem: str
    is_silent: bool


class Stocktaker:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._clusters: dict[tuple[str, str], tuple[BackendSpec, Cluster]] = {}
        self._counts: dict[tuple[Cluster, str], asyncio.Task[list[Node]]] = {}

    async def take(self, row: Backend, wanted: Resources, *, to_rent: bool) -> Stock:
        assert row.sealed is not None
        spec, key = BackendSpec.FromString(self._vault.unseal(row.sealed)), (row.project, row.type)
        if key not in self._clusters or self._clusters[key][0] != spec:
            connect = providers.of_containers()[row.type].connect
            self._clusters[key] = spec, await asyncio.to_thread(connect, spec, Owner("", row.project))
        cluster, offers, problems, silences = self._clusters[key][1], [], [], []

        async def visit(region: str) -> None:
            try:
                async with asyncio.timeout(PATIENCE):
                    nodes = await asyncio.shield(self._count(cluster, region))
            except (CloudError, TimeoutError) as error:
                problems.append(f"{row.type} {region} cannot be searched: {str(error) or 'it does not answer'}")
                silences.append(not isinstance(error, Refused))
                self._clusters.pop(key, None)  # the user may renew what its client reads only once
                return
            if not nodes:
                problems.append(f"{row.type} {region} has no node that is ready, and has only tolerated taints")
            for offer in offers_of(nodes, wanted, to_rent=to_rent):
                offer.backend, offer.region, offer.zones[:] = row.type, region, [region]
                offers.append(offer)

        await asyncio.gather(*map(visit, spec.regions))
        return Stock(sorted(offers, key=_size), "; ".join(sorted(problems)), any(silences))

    def _count(self, cluster: Cluster, region: str) -> asyncio.Task[list[Node]]:
        """A job's end wakes every order that waits, and they all share one reading."""
        if (task := self._counts.get((cluster, region))) is None:
            task = self._counts[cluster, region] = asyncio.create_task(asyncio.to_thread(cluster.stock, region))
            task.add_done_callback(lambda done: self._counts.pop((cluster, region)).exception())
        return task


def offers_of(nodes: Iterable[Node], wanted: Resources, *, to_rent: bool) -> list[Offer]:
    """One for each kind of node. To rent, it is the smallest that is free, which the most nodes have room for."""
    kinds: dict[tuple[object, ...], list[Offer]] = {}
    for node in nodes:
        offer = _cut(node, wanted, to_rent=to_rent)
        kinds.setdefault((offer.instance_type, offer.arch, offer.gpu.name, offer.gpu.memory), []).append(offer)
    return [_best(offers, wanted, min if to_rent else max) for offers in kinds.values()]


def _best(offers: Sequence[Offer], wanted: Resources, choose: Any) -> Offer:
    large = [each for each in offers if _is_enough(each, wanted, _least_gpus(each, wanted))]
    free = [each for each in large if each.availability == Availability.available]
    best: Offer = choose(free or large, key=_size) if large else max(offers, key=_size)
    return best


def _cut(node: Node, wanted: Resources, *, to_rent: bool) -> Offer:
    """GPUs come with their share of the free cores and memory. A node that is too small stays whole."""
    gpus = max(_least_gpus(node.whole, wanted), int(node.gpus_only))
    if not _is_enough(node.whole, wanted, gpus):
        return copy_of(node.whole)
    is_free = _is_enough(node.free, wanted, gpus)
    room = node.free if is_free else node.whole
    if not (to_rent or gpus > node.gpus_only):
        gpus = int(_at_most(wanted.gpu.count, room.gpu.count))
    share = gpus / room.gpu.count if gpus and (is_free or not to_rent) else 0
    offer = Offer(instance_type=room.instance_type, arch=room.arch)
    offer.cpus = int(_part(wanted.cpu.count, room.cpus, share, 1))
    offer.memory = _part(wanted.memory, room.memory, share, wanted.shm_size)
    offer.availability = Availability.available if is_free else Availability.sold_out
    if gpus:
        offer.gpu.CopyFrom(room.gpu)
        offer.gpu.count = gpus
    return offer


def _least_gpus(node: Offer, wanted: Resources) -> int:
    gpu = wanted.gpu
    count = gpu.count.min if gpu.HasField("count") else int(wanted.HasField("gpu"))
    return max(count, math.ceil(gpu.total_memory.min / node.gpu.memory) if node.gpu.memory else 0)


def _is_enough(room: Offer, wanted: Resources, gpus: int) -> bool:
    has_memory = room.memory > 0 and room.memory >= max(wanted.memory.min, wanted.shm_size)
    return room.cpus >= max(1, wanted.cpu.count.min) and has_memory and room.gpu.count >= gpus


def _part(bounds: Any, room: float, share: float, floor: float) -> float:
    """With neither a least amount nor GPUs, it is all that there is."""
    amount = max(bounds.min, math.floor(room * share), floor) if bounds.min or share else room
    return _at_most(bounds, amount or room)


def _at_most(bounds: Any, amount: float) -> float:
    return float(min(amount, bounds.max) if bounds.HasField("max") else amount)


def _size(offer: Offer) -> tuple[int, int, float]:
    return offer.gpu.count, offer.cpus, offer.memory
