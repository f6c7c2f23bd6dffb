"""Gets a search what it needs: which backends it covers, and their prices."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from moorage.api.offers.v1.offers_pb2 import ListOffersRequest, ListOffersResponse, Offer, OfferFilter, PriceSource
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.wire.backends import backend_named
from moorage.wire.times import timestamp
from moorage_chassis.service import Chassis
from moorage_clouds import providers
from moorage_offers import backends as backend_records
from moorage_offers import store
from moorage_offers.checks import Checker
from moorage_offers.folder import files_in
from moorage_offers.mirror import Mirror
from moorage_offers.policy import Policy
from moorage_offers.providers import LIVE, PUBLISHED
from moorage_offers.scope import Mark, Scope, check_search
from moorage_offers.stock import Stocktaker
from moorage_offers.tables import Source

if TYPE_CHECKING:
    from moorage_offers.catalog import Catalog

FIRST_PRICES_PATIENCE = 20.0
NOTE_INTEREST_EVERY = timedelta(hours=1)
# A search tries again for prices that the server has never had, but not this soon after a failure.
ASK_AGAIN_AFTER = timedelta(seconds=10)


class Ground(NamedTuple):
    """What one search covers."""

    catalog: "Catalog | None"
    scope: Scope
    sources: list[PriceSource]


class Searches:
    def __init__(self, chassis: Chassis, mirror: Mirror, checker: Checker, policy: Policy) -> None:
        self._checker = checker
        self._stocktaker = Stocktaker(chassis.vault)
        self._chassis = chassis
        self._mirror = mirror
        self._policy = policy

    async def prepare(self) -> None:
        policy, vault = self._policy, self._chassis.vault
        await self._chassis.db.write(lambda tx: backend_records.apply_settings(tx, vault, policy.backends))
        await self._mirror.load()
        configured = {backend.type for backend in self._mirror.state.backends if backend.priced}
        wanted = self._priced(configured | self._in_folder()[0])
        await self._chassis.db.write(partial(store.apply_settings, policy=policy, wanted=wanted))
        await self._mirror.load()

    async def offers(self, request: ListOffersRequest, *, patient: bool) -> ListOffersResponse:
        check_search(request.filter)
        return _search(request, await self.open(request.project, request.filter, patient=patient))

    async def offers_to_rent(self, request: ListOffersRequest) -> ListOffersResponse:
        """Its sources are the backends that have credentials."""
        named, project = set(map(backend_named, request.filter.venue.backends)), request.project
        rows = [row for row in self._mirror.state.renting(project) if row.type in named or not named]
        await self._ask_for(self._priced([row.type for row in rows]))
        await self._await_first_try([row.type for row in rows])
        state, drivers = self._mirror.state, self._drivers(project)
        sources = [_describe(row.type, state.sources.get(row.type)) for row in rows]
        for source, row in zip(sources, rows, strict=True):
            if row.type not in drivers:
                source.problem = row.problem or f"The credentials for {row.type} are still being checked"
        usable, marks = [row.type for row in rows if row.type in drivers], self._marks(project)
        scope = Scope(usable, state.configured(project), drivers, marks, to_rent=True)
        return _search(request, await self._with_stock(project, request.filter, scope, sources))

    async def open(self, project: str, wanted: OfferFilter, *, patient: bool) -> Ground:
        """A patient search waits for first prices, and fails if the server has none at all."""
        configured = self._mirror.state.configured(project)
        backends = set(map(backend_named, wanted.venue.backends)) or set(configured)
        in_folder, folder_problem = self._in_folder()
        if backends or patient:
            backends = backends or (in_folder if self._policy.folder else set(PUBLISHED))
            await self._ask_for(self._priced(backends))
        else:
            backends = self._stored() & in_folder if self._policy.folder else self._stored()
        if patient:
            await self._await_first_try(backends)
        if patient and backends & providers.of_containers().keys():
            await self._checker.await_checks(project)
        state = self._mirror.state
        sources = [_describe(backend, state.sources.get(backend)) for backend in sorted(backends)]
        scope = Scope(backends, configured, self._drivers(project), self._marks(project))
        ground = await self._with_stock(project, wanted, scope, sources)
        if patient and ground.catalog is None:
            raise FailedPrecondition(folder_problem or _no_prices(sources), reason="NO_PRICES")
        return ground

    async def _with_stock(self, project: str, wanted: OfferFilter, scope: Scope, sources: list[PriceSource]) -> Ground:
        """Adds what is free in the project's clusters."""
        catalog, rows = self._mirror.catalog, {row.type: row for row in self._mirror.state.renting(project)}
        for source in sources:
            if source.backend in providers.of_containers() and (row := rows.get(source.backend)):
                if source.backend not in scope.drivers:
                    source.problem = row.problem or f"The credentials for {row.type} are still being checked"
                    continue
                offers, source.problem, source.silent = await self._stocktaker.take(
                    row, wanted.resources, to_rent=scope.to_rent
                )
                source.price_time.FromDatetime(self._chassis.world.now())
                catalog = await asyncio.to_thread(_joined, catalog, offers)
        return Ground(catalog, scope, sources)

    def _drivers(self, project: str) -> dict[str, Callable[[Offer], bool]]:
        checked = (row for row in self._mirror.state.renting(project) if not row.sealed_unchecked)
        return {row.type: partial(providers.installed()[row.type].rents, row.spec) for row in checked}

    def _marks(self, project: str) -> list[Mark]:
        return self._mirror.state.live_marks(project, self._chassis.world.now())

    def _stored(self) -> set[str]:
        return {backend for backend, source in self._mirror.state.sources.items() if source.snapshot_revision}

    def _in_folder(self) -> tuple[set[str], str]:
        """The folder's backends, or else why it cannot be read, and those that it had when it could."""
        try:
            return set(files_in(Path(self._policy.folder)) if self._policy.folder else ()), ""
        except InvalidArgument as error:
            sources = self._mirror.state.sources
            return {each for each in self._stored() if sources[each].folder == self._policy.folder}, str(error)

    def _priced(self, backends: Collection[str]) -> list[str]:
        priced = (backend for backend in backends if self._policy.folder or backend in (*PUBLISHED, *LIVE))
        return [backend for backend in priced if backend not in providers.of_containers()]

    async def _ask_for(self, backends: Collection[str]) -> None:
        now, sources = self._chassis.world.now(), self._mirror.state.sources

        def is_news(source: Source | None) -> bool:
            if source is None or now - source.asked_at > NOTE_INTEREST_EVERY:
                return True
            return not source.snapshot_revision and now - (source.tried_at or now) > ASK_AGAIN_AFTER

        if news := [backend for backend in backends if is_news(sources.get(backend))]:
            await self._chassis.db.write(partial(store.ask_for, backends=news, folder=self._policy.folder))
            await self._mirror.load()

    async def _await_first_try(self, backends: Collection[str]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_PRICES_PATIENCE):
                while any(
                    each.tried_at is None for name, each in self._mirror.state.sources.items() if name in backends
                ):
                    await self._mirror.next_change()


def _search(request: ListOffersRequest, ground: Ground) -> ListOffersResponse:
    if ground.catalog is None or not ground.scope.backends:
        return ListOffersResponse(sources=ground.sources)
    from moorage_offers.matching import list_offers  # it comes with numpy

    response = list_offers(ground.catalog, request, ground.scope)
    response.sources.extend(ground.sources)
    return response


def _joined(catalog: "Catalog | None", offers: list[Offer]) -> "Catalog":
    from moorage_offers import snapshots
    from moorage_offers.catalog import Catalog

    return Catalog([snapshots.of_offers(offers), *(catalog.snapshots if catalog else ())])


def _describe(backend: str, source: Source | None) -> PriceSource:
    if source is None:
        return PriceSource(backend=backend, problem="No catalog has its prices")
    problem = source.problem if source.tried_at else "Its prices are being fetched"
    return PriceSource(backend=backend, price_time=timestamp(source.price_time), problem=problem)


def _no_prices(sources: Collection[PriceSource]) -> str:
    by_problem: dict[str, list[str]] = {}
    for source in sources:
        by_problem.setdefault(source.problem, []).append(source.backend)
    causes = "".join(f"\n{', '.join(backends)}: {problem}." for problem, backends in list(by_problem.items())[:3])
    if others := [backend for backends in list(by_problem.values())[3:] for backend in backends]:
        causes += f"\n{', '.join(others)}: no prices either."
    return f"The server has no prices yet. Without a network, `moorage offer --catalog DIR` reads CSV files.{causes}"
