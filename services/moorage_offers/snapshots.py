"""gpuhunt's rows as a snapshot."""

import csv
import math
import re
import struct
from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path

from gpuhunt import CatalogItem
from gpuhunt._internal.constraints import get_compute_capability
from gpuhunt._internal.storage import item_from_row

from moorage.api.offers.v1.internal_pb2 import Snapshot
from moorage.api.offers.v1.offers_pb2 import Accelerators, Offer
from moorage.errors import InvalidArgument
from moorage.wire.messages import copy_of
from moorage_offers.providers import LISTED_BY_ZONE

MAX_FILE_SIZE = 1 << 30
REQUIRED_COLUMNS = ("instance_name", "location", "price", "cpu", "memory", "gpu_count", "spot")
# They vary from offer to offer of one machine.
OFFER_COLUMNS = ("location", "price", "spot")

_ZONE = re.compile(r"(.+\d)-[a-z]")
_SPOT = {"true": True, "false": False}


def of_items(backend: str, items: Iterable[CatalogItem]) -> Snapshot:
    builder = _Builder(backend)
    for item in items:
        builder.add(builder.machine(item), item.location, item.spot, item.price)
    return builder.snapshot()


def of_offers(offers: Sequence[Offer]) -> Snapshot:
    """Each is a machine and a place of its own."""
    machines = list(map(copy_of, offers))
    for machine in machines:
        machine.ClearField("zones")  # a search merges them in from its place
    indexes = struct.pack(f"<{len(offers)}i", *range(len(offers)))
    return Snapshot(
        machines=machines,
        places=(Offer(backend=each.backend, region=each.region, zones=each.zones) for each in offers),
        prices=struct.pack(f"<{len(offers)}d", *(each.price for each in offers)),
        spots=bytes(each.spot for each in offers),
        machine_indexes=indexes,
        place_indexes=indexes,
    )


def of_csv(backend: str, path: Path) -> Snapshot:
    """Refuses a file with a bad row, which gpuhunt would skip, since that row may be the cheapest."""
    builder = _Builder(backend)
    try:
        if path.stat().st_size > MAX_FILE_SIZE:
            raise InvalidArgument(f"{path} is over the limit of 1 GiB.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, skipinitialspace=True)
            try:
                _read_rows((row for row in rows if any(row)), builder)
            except UnicodeError:
                raise InvalidArgument(f"{path} is not in UTF-8. Save it as UTF-8.") from None
            except (ValueError, csv.Error) as error:
                raise InvalidArgument(f"{path}:{rows.line_num or 1}: {str(error)[:300]}.") from None
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    return builder.snapshot()


class _Builder:
    """A provider's rows for the zones of one region become one offer, if they have one price."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._machines: dict[bytes, int] = {}
        self._known: dict[str, int] = {}
        self._regions: dict[str, str] = {}
        self._offers: dict[tuple[int, str, bool, float], tuple[str, ...]] = {}

    def machine(self, item: CatalogItem) -> int:
        key = repr(
            (
                item.instance_name,
                item.cpu,
                item.cpu_arch,
                item.memory,
                item.disk_size,
                item.flags,
                item.gpu_vendor,
                item.gpu_name,
                item.gpu_count,
                item.gpu_memory,
            )
        )
        if key not in self._known:
            self._known[key] = self._machines.setdefault(_machine_of(item).SerializeToString(), len(self._machines))
        return self._known[key]

    def add(self, machine: int, location: str, spot: bool, price: float) -> None:
        if not 0 <= price < math.inf:
            raise ValueError(f"the price {price} is not an amount of dollars")
        if (region := self._regions.get(location)) is None:
            zone = _ZONE.fullmatch(location) if self._backend in LISTED_BY_ZONE else None
            region = self._regions[location] = zone[1] if zone else location
        key = machine, region, spot, price
        self._offers[key] = (*self._offers.get(key, ()), location) if region != location else self._offers.get(key, ())

    def snapshot(self) -> Snapshot:
        if not self._offers:  # more likely a fault than a provider without machines
            raise InvalidArgument(f"The catalog of {self._backend} has no rows.")
        places: dict[tuple[str, tuple[str, ...]], int] = {}
        indexes = [places.setdefault((key[1], zones), len(places)) for key, zones in self._offers.items()]
        machines, _, spots, prices = zip(*self._offers, strict=True)
        return Snapshot(
            machines=map(Offer.FromString, self._machines),
            places=(Offer(backend=self._backend, region=region, zones=sorted(set(zones))) for region, zones in places),
            prices=struct.pack(f"<{len(prices)}d", *prices),
            spots=bytes(spots),
            machine_indexes=struct.pack(f"<{len(machines)}i", *machines),
            place_indexes=struct.pack(f"<{len(indexes)}i", *indexes),
        )


def _read_rows(rows: Iterable[list[str]], builder: _Builder) -> None:
    """gpuhunt reads each different machine once. Most rows repeat one, which makes this several times faster."""
    rows = iter(rows)
    header = [name.strip().lower() for name in next(rows, [])]
    if missing := [name for name in REQUIRED_COLUMNS if name not in header]:
        raise ValueError(f"the first line must name gpuhunt's columns, with commas between, and lacks `{missing[0]}`")
    offer_cells = itemgetter(*map(header.index, OFFER_COLUMNS))
    machine_cells = itemgetter(*(index for index, name in enumerate(header) if name not in OFFER_COLUMNS))
    machines: dict[tuple[str, ...], int] = {}
    for row in rows:
        if len(row) != len(header):
            raise ValueError(f"the row has {len(row)} cells, and the first line has {len(header)}")
        if (machine := machines.get(cells := machine_cells(row))) is None:
            item = item_from_row(dict(zip(header, map(str.strip, row), strict=True)), provider="")
            machine = machines[cells] = builder.machine(item)
        location, price, spot = offer_cells(row)
        if (is_spot := _SPOT.get(spot.strip().lower())) is None or not location:
            raise ValueError("`location` must not be empty, and `spot` must be True or False")
        builder.add(machine, location.strip(), is_spot, float(price))


def _machine_of(item: CatalogItem) -> Offer:
    sizes = (item.cpu, item.memory, item.gpu_count, item.gpu_memory or 0, item.disk_size or 0)
    if not all(0 <= size < 1 << 30 for size in sizes):
        raise ValueError(f"`{item.instance_name}` has a size that is negative or too large")
    machine = Offer(
        instance_type=item.instance_name,
        arch=item.cpu_arch.value,
        cpus=item.cpu,
        memory=item.memory,
        disk=item.disk_size,
        flags=item.flags,
    )
    if item.gpu_count:
        gpu = Accelerators(
            vendor=item.gpu_vendor.value, name=item.gpu_name, count=item.gpu_count, memory=item.gpu_memory
        )
        if gpu.vendor == "nvidia" and (capability := get_compute_capability(gpu.name)):
            gpu.compute_capability.major, gpu.compute_capability.minor = capability
        machine.gpu.CopyFrom(gpu)
    return machine
