"""Which offers meet a filter, what ruled out the others, and which can be had."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from moorage.api.common.v1.venue_pb2 import SpotPolicy
from moorage.api.offers.v1.offers_pb2 import (
    Capability,
    Exclusion,
    ListOffersRequest,
    ListOffersResponse,
    Offer,
    OfferFilter,
)
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.wire.page_tokens import page_of
from moorage_clouds import providers
from moorage_clouds.contract import Provider
from moorage_offers.catalog import Catalog, Column, Machines, Rows, capability_number
from moorage_offers.providers import ABLE
from moorage_offers.scope import Scope

Tests = Iterator[tuple[str, Column]]
"""Each constraint's key, and what passes it."""

PASSED = 255
NOT_SEARCHED = 0

_ZONE_SUFFIX = re.compile(r"-?[a-z]")


def list_offers(catalog: Catalog, request: ListOffersRequest, scope: Scope) -> ListOffersResponse:
    search = Search(catalog, catalog.rows, request.filter, scope)
    found = search.found
    page, token = page_of(request, len(found))
    marked = [row for row, (availability, _) in search.marked.items() if availability != Availability.available]
    usable = found[: page.stop + len(marked)]
    order = [*usable[~np.isin(usable, marked)].tolist(), *sorted(marked)] if marked else usable.tolist()
    return ListOffersResponse(
        offers=search.offers(order[page]),
        next_page_token=token,
        total=len(found),
        max_price=catalog.rows.prices[found[-1]] if len(found) else 0,
        ruled_out=search.ruled_out,
    )


class Search:
    def __init__(self, catalog: Catalog, rows: Rows, wanted: OfferFilter, scope: Scope) -> None:
        self._catalog, self._rows, self._wanted, self._scope = catalog, rows, wanted, scope
        self._zones = {zone.lower() for zone in wanted.venue.availability_zones}
        # A verdict is the number of the first constraint that fails, so the least of two is the earlier failure.
        self._constraints = [""]
        places = self._judge(self._place_tests(), len(catalog.places.messages))
        places[~catalog.places.backends.among(scope.backends)] = NOT_SEARCHED
        machines = self._judge(self._machine_tests(), len(catalog.machines.messages))
        verdicts = np.minimum(places.take(rows.places), machines.take(rows.machines))
        for name, passes in self._row_tests():
            np.minimum(verdicts, passes.view(np.uint8) * np.uint8(PASSED) | self._number(name), out=verdicts)
        self.found: Column = np.flatnonzero(verdicts == PASSED)
        counts = ((name, np.count_nonzero(verdicts == number)) for number, name in enumerate(self._constraints) if name)
        self.ruled_out = [Exclusion(constraint=name, count=int(count)) for name, count in counts if count]

    def provisionable(self, rows: Rows) -> Column:
        return self._where(rows, self._scope.drivers)

    @cached_property
    def marked(self) -> dict[int, tuple[Availability.Enum.ValueType, list[str]]]:
        """The found rows that are taken or marked, with their availability and the zones that are left."""
        catalog, rows, marks = self._catalog, self._rows, self._scope.marks
        taken = (
            self.found[catalog.machines.taken[rows.machines[self.found]]].tolist()
            if catalog.machines.taken.any()
            else ()
        )
        marked = {
            row: (Availability.sold_out, self._zones_of(catalog.places.messages[rows.places[row]])) for row in taken
        }
        if not marks:
            return marked
        known = {mark[:-1]: mark.availability for mark in marks}
        suspects = self.found[
            catalog.machines.types.among(mark.instance_type for mark in marks)[rows.machines[self.found]]
        ]
        regions = catalog.places.backend_regions.among((mark.backend, mark.region) for mark in marks)
        for row in suspects[regions[rows.places[suspects]]].tolist():
            place, machine = catalog.places.messages[rows.places[row]], catalog.machines.messages[rows.machines[row]]
            where, what = (place.backend, place.region.lower()), (machine.instance_type.lower(), bool(rows.spots[row]))
            zones = self._zones_of(place)
            whole = known.get((*where, "", *what))
            answers = {
                zone: whole or known.get((*where, zone, *what), Availability.available) for zone in zones or [""]
            }
            best = min(answers.values())
            marked[row] = best, [zone for zone in zones if answers[zone] == best]
        return marked

    def offers(self, indexes: Sequence[int]) -> Iterator[Offer]:
        catalog, rows = self._catalog, self._rows.at(np.array(indexes, np.intp))
        blocks = self._blocks[rows.machines] if self._wanted.WhichOneof("division") else np.zeros(len(indexes))
        columns = (rows.prices, rows.spots, rows.machines, rows.places, self.provisionable(rows), blocks)
        for row, price, spot, machine, place, provisionable, count in zip(
            indexes, *(each.tolist() for each in columns), strict=True
        ):
            offer = Offer(
                price=price,
                spot=spot,
                availability=Availability.available,
                provisionable=provisionable,
                blocks=int(count),
            )
            offer.MergeFrom(catalog.machines.messages[machine])
            offer.MergeFrom(catalog.places.messages[place])
            if provider := providers.installed().get(offer.backend):
                offer.lacks.extend(sorted(provider.lacks(offer.instance_type.lower())))
            if row in self.marked:
                offer.availability, offer.zones[:] = self.marked[row]
            elif self._zones:
                offer.zones[:] = self._zones_of(catalog.places.messages[place])
            yield offer

    def _where(self, rows: Rows, tests: Mapping[str, Callable[[Offer], bool]]) -> Column:
        """The rows whose machine passes the test of their backend."""
        machines, passes = self._catalog.machines.messages, np.zeros(len(rows.prices), bool)
        for backend, test in tests.items():
            its_rows = self._catalog.places.backends.among([backend])[rows.places]
            verdicts = np.zeros(len(machines), bool)
            verdicts[rows.machines[its_rows]] = True
            verdicts[verdicts] = [test(machines[index]) for index in np.flatnonzero(verdicts).tolist()]
            passes |= its_rows & verdicts[rows.machines]
        return passes

    def _number(self, constraint: str) -> np.uint8:
        if constraint not in self._constraints:
            self._constraints.append(constraint)
        return np.uint8(self._constraints.index(constraint))

    def _judge(self, tests: Tests, size: int) -> Column:
        verdicts = np.full(size, PASSED, np.uint8)
        for name, passes in tests:
            verdicts[~passes & (verdicts == PASSED)] = self._number(name)
        return verdicts

    def _place_tests(self) -> Tests:
        places, venue = self._catalog.places, self._wanted.venue
        for name, capability in self._needed.items():
            yield name, places.backends.among(ABLE[capability])
        if limited := {backend: regions for backend, regions in self._scope.configured.items() if regions}:
            allowed = ((backend, region.lower()) for backend, regions in limited.items() for region in regions)
            yield "backend.regions", ~places.backends.among(limited) | places.backend_regions.among(allowed)
        if venue.regions:
            yield "regions", places.regions.among(map(str.lower, venue.regions))
        if self._zones:
            yield "availability_zones", np.array([bool(self._zones_of(place)) for place in places.messages], bool)

    def _machine_tests(self) -> Tests:
        machines, resources = self._catalog.machines, self._wanted.resources
        if types := self._wanted.venue.instance_types:
            yield "instance_types", machines.types.among(map(str.lower, types))
        if resources.HasField("gpu"):
            exempt = (machines.gpu_counts == 0) & (resources.gpu.HasField("count") and not resources.gpu.count.min)
            yield from ((f"gpu.{name}", passes | exempt) for name, passes in _gpu_tests(machines, resources.gpu))
        if resources.cpu.arch:
            yield "cpu.arch", machines.arches.among([resources.cpu.arch])
        if resources.cpu.HasField("count"):
            yield "cpu.count", _within(machines.cpus, resources.cpu.count)
        if resources.HasField("memory"):
            yield "memory", _within(machines.memory, resources.memory)
        if resources.shm_size:
            yield "shm_size", machines.memory >= resources.shm_size
        if resources.HasField("disk"):
            yield "disk", np.isnan(machines.disk) | _within(machines.disk, resources.disk)
        if self._wanted.WhichOneof("division"):
            yield "blocks", (machines.cpus % self._blocks == 0) & (machines.devices % self._blocks == 0)

    def _row_tests(self) -> Tests:
        venue = self._wanted.venue
        if venue.spot_policy in (SpotPolicy.SPOT_POLICY_SPOT, SpotPolicy.SPOT_POLICY_ON_DEMAND):
            yield "spot_policy", self._rows.spots == (venue.spot_policy == SpotPolicy.SPOT_POLICY_SPOT)
        if venue.HasField("max_price"):
            yield "max_price", self._rows.prices <= venue.max_price
        for name, capability in self._needed.items():
            tests = {backend: partial(_lacks, each, capability) for backend, each in providers.installed().items()}
            yield name, ~self._where(self._rows, tests)
        if self._scope.to_rent:
            yield "provisionable", self.provisionable(self._rows)

    @cached_property
    def _needed(self) -> dict[str, Capability.ValueType]:
        """By the name of each one's constraint."""
        needed = {
            *self._wanted.capabilities,
            *[Capability.CAPABILITY_RESERVATION] * bool(self._wanted.venue.reservation),
        }
        return {Capability.Name(each).removeprefix("CAPABILITY_").lower(): each for each in sorted(needed)}

    @cached_property
    def _blocks(self) -> Column:
        """For each machine."""
        machines = self._catalog.machines
        if not self._wanted.auto_blocks:
            return np.full(len(machines.cpus), self._wanted.blocks or 1)
        return np.maximum(1, np.where(machines.devices, np.minimum(machines.devices, machines.cpus), machines.cpus))

    def _zones_of(self, place: Offer) -> list[str]:
        """Where a catalog lists only regions, a zone is taken to be its region's name and a letter."""
        if place.zones or not self._zones:
            return [zone for zone in place.zones if zone in self._zones or not self._zones]
        region = place.region.lower()
        return sorted(
            zone for zone in self._zones if zone.startswith(region) and _ZONE_SUFFIX.fullmatch(zone, len(region))
        )


def _lacks(provider: Provider, capability: Capability.ValueType, machine: Offer) -> bool:
    return capability in provider.lacks(machine.instance_type.lower())


def _gpu_tests(machines: Machines, wanted: Any) -> Tests:
    yield "count", _within(machines.gpu_counts, wanted.count) if wanted.HasField("count") else machines.gpu_counts > 0
    if wanted.vendor:
        yield "vendor", machines.gpu_vendors.among([wanted.vendor])
    if wanted.names:
        yield "name", machines.gpu_names.among(map(str.lower, wanted.names))
    if wanted.HasField("memory"):
        yield "memory", _within(machines.gpu_memory, wanted.memory)
    if wanted.HasField("total_memory"):
        yield "total_memory", _within(machines.gpu_memory * machines.gpu_counts, wanted.total_memory)
    if wanted.HasField("compute_capability"):
        yield "compute_capability", machines.capabilities >= capability_number(wanted.compute_capability)


def _within(values: Column, bounds: Any) -> Column:
    passes: Column = (values >= bounds.min) & (values <= (bounds.max if bounds.HasField("max") else np.inf))
    return passes
