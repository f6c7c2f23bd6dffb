"""Sums up offers by GPU. Every grouping is the same reduction over another key."""

import numpy as np

from moorage.api.offers.v1.offers_pb2 import GpuGroup, GroupBy, ListGpusRequest, ListGpusResponse
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.wire.page_tokens import page_of
from moorage_offers.catalog import Catalog, Column
from moorage_offers.matching import Search
from moorage_offers.scope import Scope


def list_gpus(catalog: Catalog, request: ListGpusRequest, scope: Scope) -> ListGpusResponse:
    search = Search(catalog, catalog.gpu_rows, request.filter, scope)
    machines, places, rows = catalog.machines, catalog.places, catalog.gpu_rows.at(search.found)
    counts = machines.gpu_counts[rows.machines].astype(np.intp)
    availability = np.full(len(counts), Availability.available)
    availability[np.searchsorted(search.found, list(search.marked))] = [each for each, _ in search.marked.values()]
    splits = {
        GroupBy.GROUP_BY_BACKEND: places.backends.codes[rows.places],
        GroupBy.GROUP_BY_REGION: places.regions.codes[rows.places],
        GroupBy.GROUP_BY_COUNT: counts,
    }
    groups = _Groups(machines.gpu_kinds.codes[rows.machines], *(splits[split] for split in set(request.group_by)))
    prices = rows.prices / counts
    least_price, availabilities = groups.reduce(np.minimum, prices), groups.reduce(np.bitwise_or, 1 << availability)
    page, token = page_of(request, len(least_price))
    shown = np.lexsort((least_price, availabilities & (1 << Availability.available) == 0))[page]
    columns = {
        "min_price": least_price,
        "max_price": groups.reduce(np.maximum, prices),
        "spot": groups.reduce(np.logical_or, rows.spots),
        "on_demand": groups.reduce(np.logical_or, ~rows.spots),
        "provisionable": groups.reduce(np.logical_or, search.provisionable(rows)),
        "offers": groups.sizes,
    }
    fields = {name: column[shown].tolist() for name, column in columns.items()}
    examples, fewest, most = (
        groups.reduce(how, what)
        for how, what in ((np.minimum, rows.machines), (np.minimum, counts), (np.maximum, counts))
    )
    backends, regions = [place.backend for place in places.messages], [place.region for place in places.messages]
    response = ListGpusResponse(next_page_token=token, total=len(least_price), ruled_out=search.ruled_out)
    for position, group in enumerate(shown.tolist()):
        gpu, its_places = machines.messages[examples[group]].gpu, set(rows.places[groups.members(group)].tolist())
        row: GpuGroup = response.gpus.add(
            vendor=gpu.vendor,
            name=gpu.name,
            memory=gpu.memory,
            availability=[each for each in Availability.Enum.values() if availabilities[group] & (1 << each)],
            backends=sorted({backends[place] for place in its_places}),
            regions=sorted({regions[place] for place in its_places})
            if GroupBy.GROUP_BY_BACKEND in request.group_by
            else (),
            **{name: values[position] for name, values in fields.items()},
        )
        row.count.min, row.count.max = fewest[group], most[group]
    return response


class _Groups:
    """Rows that agree in every key."""

    def __init__(self, *keys: Column) -> None:
        combined = np.ravel_multi_index(keys, [int(key.max(initial=0)) + 1 for key in keys])
        self._order = np.argsort(combined)
        self._starts = np.flatnonzero(np.diff(combined[self._order], prepend=-1))
        self.sizes = np.diff(self._starts, append=len(combined))

    def reduce(self, operation: np.ufunc, values: Column) -> Column:
        reduced: Column = operation.reduceat(values[self._order], self._starts)
        return reduced

    def members(self, group: int) -> Column:
        return self._order[self._starts[group] : self._starts[group] + self.sizes[group]]
