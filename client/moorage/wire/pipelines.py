"""The order in which the runs of a graph are submitted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import InvalidArgument

MAX_RUNS = 100


def in_order(specs: Sequence[RunSpec]) -> list[int]:
    """The specs' indexes, each after those that it depends on. A name that none has is left to the server."""
    if not 0 < len(specs) <= MAX_RUNS:
        raise InvalidArgument(f"A pipeline has 1 to {MAX_RUNS} runs.")
    for name, count in Counter(spec.name for spec in specs if spec.name).items():
        if count > 1:
            raise InvalidArgument(f"Two runs are named `{name}`. Give each a name of its own.")
    if cycle := cycle_in(specs):
        raise InvalidArgument(f"`depends_on` goes round in a circle: {drawn(specs, cycle)}.")
    sorter = _sorter(specs)
    sorter.prepare()
    order: list[int] = []
    ready: set[int] = set()
    while ready := ready | set(sorter.get_ready()):
        order.append(min(ready))
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order


def cycle_in(specs: Sequence[RunSpec]) -> list[int]:
    """Indexes of which each depends on the next, with the first again at the end. Empty if there is no cycle."""
    try:
        _sorter(specs).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def drawn(specs: Sequence[RunSpec], cycle: Sequence[int]) -> str:
    return " -> ".join(f"`{specs[index].name}`" for index in cycle)


def _sorter(specs: Sequence[RunSpec]) -> TopologicalSorter[int]:
    named = {spec.name: index for index, spec in enumerate(specs) if spec.name}
    needs = ([named[each.run] for each in spec.depends_on if each.run in named] for spec in specs)
    return TopologicalSorter(dict(enumerate(needs)))
