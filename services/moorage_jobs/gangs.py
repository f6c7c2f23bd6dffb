"""Finds a host for every node of a run, or for none."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.wire.messages import copy_of
from moorage_jobs.fit import Need

Option = tuple[Instance, Need | None]
"""A host whose hardware is not known yet may turn out to fit. It comes without a need."""


@dataclass(frozen=True)
class Group:
    """Nodes that are alike, and the hosts that could ever hold one."""

    shape: Shape
    size: int
    options: list[Option]

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each host is among the options."""
        return {host.id: place for place, (host, _) in enumerate(self.options)}

    def among(self, host_ids: AbstractSet[str]) -> "Group":
        places = sorted(self.places[each] for each in self.places.keys() & host_ids)
        return Group(self.shape, self.size, [self.options[place] for place in places])


Cast = list[tuple[Group, Option]]
"""A host of its own for each node, by rank, all of one fleet."""


def node_shapes(shape: Shape) -> list[tuple[Shape, int]]:
    """The shape of one node of each group, and the group's size. A node with volumes is a group of its own."""
    if not shape.groups:
        return [(shape, 1)]
    shapes: list[tuple[Shape, int]] = []
    common = copy_of(shape)
    common.ClearField("volumes")
    for group in shape.groups:
        for size in [1] * group.nodes if shape.volumes else [group.nodes]:
            node = copy_of(common)
            node.resources.CopyFrom(group.resources)
            node.volumes.extend(need for need in shape.volumes if need.rank == len(shapes))
            shapes.append((node, size))
    return shapes


def shapes_by_rank(shape: Shape) -> list[Shape]:
    return [node for node, size in node_shapes(shape) for _ in range(size)]


def can_cast(groups: Sequence[Group], usable: Callable[[Group, Option], object]) -> bool:
    if sum(group.size for group in groups) == 1:  # the first host will do, so the rest need no look
        return any(usable(groups[0], option) for option in groups[0].options)
    return cast(groups, usable) is not None


def cast(groups: Sequence[Group], usable: Callable[[Group, Option], object]) -> Cast | None:
    return next(casts(groups, usable), None)


def casts(groups: Sequence[Group], usable: Callable[[Group, Option], object]) -> Iterator[Cast]:
    """One in each fleet that has any, the fleet with the fewest hosts to spare first. Earlier options are preferred."""
    fleets: defaultdict[str, list[list[Option]]] = defaultdict(lambda: [[] for _ in groups])
    for index, group in enumerate(groups):
        for option in group.options:
            if usable(group, option):
                fleets[option[0].fleet][index].append(option)
    for _, options in sorted(fleets.items(), key=lambda item: (sum(map(len, item[1])), item[0])):
        if chosen := _match([group.size for group in groups], options):
            yield [(group, option) for group, own in zip(groups, chosen, strict=True) for option in own]


def ranked(groups: Sequence[Group], key: Callable[[Group, Option], Any]) -> list[Group]:
    """With their options in the order of the key. Those for which it is None are left out."""
    keyed = ([(rank, each) for each in group.options if (rank := key(group, each)) is not None] for group in groups)
    return [
        Group(group.shape, group.size, [option for _, option in sorted(own, key=itemgetter(0))])
        for group, own in zip(groups, keyed, strict=True)
    ]


def _match(sizes: Sequence[int], options: Sequence[Sequence[Option]]) -> list[list[Option]] | None:
    """A group that finds no free host takes another's, if that one can move."""
    owners: dict[str, int] = {}

    def grow(group: int, asked: set[int]) -> bool:
        asked.add(group)
        ids = [host.id for host, _ in options[group]]
        found = next((each for each in ids if each not in owners), None) or next(
            (each for each in ids if owners[each] not in asked and grow(owners[each], asked)), None
        )
        if found:
            owners[found] = group
        return found is not None

    if not all(grow(group, set()) for group, size in enumerate(sizes) for _ in range(size)):
        return None
    return [[option for option in own if owners.get(option[0].id) == group] for group, own in enumerate(options)]
