"""The order in which the runs of a graph are submitted."""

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
    named = {spec.name: index for index, spec in enumerate(specs)}
    needs = {
        index: [named[each.run] for each in spec.depends_on if each.run in named] for index, spec in enumerate(specs)
    }
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(f"`{specs[index].name}`" for index in reversed(error.args[1]))
        raise InvalidArgument(f"`depends_on` goes round in a circle: {cycle}.") from None
    order: list[int] = []
    ready: set[int] = set()
    while ready := ready | set(sorter.get_ready()):
        order.append(min(ready))
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order
