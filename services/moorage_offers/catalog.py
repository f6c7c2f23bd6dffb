"""All snapshots as columns. A few thousand machines and places stand for all rows, so a search judges only those."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.api.offers.v1.internal_pb2 import Snapshot
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.api.offers.v1.states_pb2 import Availability

Value = TypeVar("Value", bound=Hashable)

Column = NDArray[Any]

TPU_VENDOR = "google"


class Labels(Generic[Value]):
    """A column of few different values, held as their numbers."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._numbers: dict[Value, int] = {}
        self.codes: Column = np.array([self._numbers.setdefault(each, len(self._numbers)) for each in values], np.intp)
        self.values = list(self._numbers)

    def among(self, wanted: Iterable[Value]) -> Column:
        chosen = np.zeros(len(self.values), bool)
        chosen[[self._numbers[value] for value in wanted if value in self._numbers]] = True
        return chosen[self.codes]


class Machines:
    def __init__(self, machines: Sequence[Offer]) -> None:
        def column(read: Callable[[Offer], float]) -> Column:
            return np.array([read(machine) for machine in machines], float)

        self.messages = machines
        self.types = Labels(machine.instance_type.lower() for machine in machines)
        self.arches = Labels(machine.arch for machine in machines)
        self.cpus = column(lambda machine: machine.cpus)
        self.memory = column(lambda machine: machine.memory)
        self.disk = column(lambda machine: machine.disk if machine.HasField("disk") else np.nan)
        self.taken = np.array([machine.availability == Availability.sold_out for machine in machines], bool)
        gpus = [machine.gpu for machine in machines]
        self.gpu_vendors = Labels(gpu.vendor for gpu in gpus)
        self.gpu_names = Labels(gpu.name.lower() for gpu in gpus)
        self.gpu_kinds = Labels((gpu.vendor, gpu.name.lower(), gpu.memory) for gpu in gpus)
        self.gpu_counts = column(lambda machine: machine.gpu.count)
        self.gpu_memory = column(lambda machine: machine.gpu.memory)
        self.capabilities = column(lambda machine: capability_number(machine.gpu.compute_capability) or np.nan)
        self.devices = np.where(self.gpu_vendors.among([TPU_VENDOR]), 1, self.gpu_counts)


class Places:
    def __init__(self, places: Sequence[Offer]) -> None:
        self.messages = places
        self.backends = Labels(place.backend for place in places)
        self.regions = Labels(place.region.lower() for place in places)
        self.backend_regions = Labels((place.backend, place.region.lower()) for place in places)


@dataclass(frozen=True)
class Rows:
    """Offers, cheapest first."""

    prices: Column
    spots: Column
    machines: Column
    places: Column

    def at(self, indexes: Column) -> "Rows":
        return Rows(self.prices[indexes], self.spots[indexes], self.machines[indexes], self.places[indexes])


class Catalog:
    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self.snapshots = snapshots
        self.machines = Machines([machine for snapshot in snapshots for machine in snapshot.machines])
        self.places = Places([place for snapshot in snapshots for place in snapshot.places])

        def joined(field: str, dtype: str) -> Column:
            return np.frombuffer(b"".join(getattr(snapshot, field) for snapshot in snapshots), dtype)

        def first_indexes(field: str) -> Column:
            sizes = np.array([len(getattr(snapshot, field)) for snapshot in snapshots], np.intp)
            return np.repeat(np.cumsum(sizes) - sizes, [len(snapshot.spots) for snapshot in snapshots])

        rows = Rows(
            joined("prices", "<f8"),
            joined("spots", "?"),
            joined("machine_indexes", "<i4") + first_indexes("machines"),
            joined("place_indexes", "<i4") + first_indexes("places"),
        )
        self.rows = rows.at(np.argsort(rows.prices, kind="stable"))
        self.gpu_rows = self.rows.at(np.flatnonzero(self.machines.gpu_counts[self.rows.machines]))


def capability_number(capability: Any) -> int:
    return int(capability.major * 1000 + capability.minor)
