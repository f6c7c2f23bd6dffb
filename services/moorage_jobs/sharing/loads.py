"""What a run would take of its quotas."""

from collections.abc import Iterable, Sequence
from functools import reduce

from moorage.api.instances.v1.fleets_pb2 import Allocation, Instance
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage_jobs import fit, gangs
from moorage_jobs.gangs import Group, Option
from moorage_jobs.sharing.quotas import NOTHING, Purse
from moorage_jobs.sharing.shares import Load

Seat = tuple[Instance, Allocation]


def total(loads: Iterable[Load]) -> Load:
    return reduce(Load.plus, loads, NOTHING)


def of_seats(seats: Iterable[Seat]) -> Load:
    return total(Load(len(own.gpu_ids), host.price * fit.share_of(host, own)) for host, own in seats)


def least_on(group: Group, option: Option) -> Load:
    host, need = option
    allocation = need and fit.choose(group.shape, need, host, range(host.blocks))
    if not (need and allocation):
        return Load(fit.fewest_gpus(group.shape.resources))
    return Load(need.gpus, of_seats([(host, allocation)]).price)


def least_on_hosts(groups: Sequence[Group]) -> Load | None:
    """None if the hosts can never fit it."""
    cheapest_first = gangs.ranked(groups, lambda group, option: least_on(group, option).price)
    loads = (total(least_on(*node) for node in cast) for cast in gangs.casts(cheapest_first, lambda *_: True))
    return min(loads, default=None)


def least_rented(shape: Shape) -> Load:
    """The price is for the instances service to judge, which knows the offers."""
    return Load(sum(size * fit.fewest_gpus(node.resources) for node, size in gangs.node_shapes(shape)))


def affordable(groups: Sequence[Group], purse: Purse) -> list[Group]:
    """Without the hosts on which even one node would cost too much. Under a quota of money, the cheapest first."""

    def price(group: Group, option: Option) -> float | None:
        load = Load(price=least_on(group, option).price)
        return None if purse.lack(load) else load.price * (purse.price_left is not None)

    return gangs.ranked(groups, price) if purse.spent or purse.price_left is not None else list(groups)


def trim(seats: Sequence[Seat], fewest_gpus: Sequence[int], purse: Purse) -> None:
    """A run that would take more GPUs than it needs gets only what its quota has left."""
    if of_seats(seats).gpus > purse.gpus_left:
        more_each = int(max(0, purse.gpus_left - sum(fewest_gpus)) // len(seats))
        for (_, allocation), fewest in zip(seats, fewest_gpus, strict=True):
            del allocation.gpu_ids[fewest + more_each :]
