"""What the sweeps for machines and for disks share."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import datetime

from prometheus_client import Counter
from sqlalchemy.orm import Session

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.common.v1.sweep_pb2 import Finding, SweepResponse
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_clouds import providers
from moorage_clouds.access import Clouds
from moorage_clouds.errors import CloudError

log = logging.getLogger(__name__)

Place = tuple[str, str, str]
"""A project, a backend and a region."""


class Sweep(ABC):
    """Covers each backend's regions, and those in which it has ever had something."""

    def __init__(self, chassis: Chassis, clouds: Clouds) -> None:
        self._chassis = chassis
        self._clouds = clouds
        self._due = chassis.world.now()
        self._recorded: dict[Place, set[tuple[str, bool]]] = {}
        self._leaks = Counter(
            "moorage_leaks_found",
            "Things that a sweep found without a record.",
            ["backend"],
            registry=chassis.telemetry.registry,
        )
        for backend in providers.installed():
            self._leaks.labels(backend)

    @abstractmethod
    def used_places(self, session: Session) -> list[Place]: ...

    @abstractmethod
    async def sweep_region(self, place: Place, *, dry_run: bool, let_go: Collection[str]) -> list[Finding]: ...

    async def once(
        self, project: str = "", *, dry_run: bool = False, actor: str = "", let_go: Collection[str] = ()
    ) -> SweepResponse:
        """An empty project stands for all. `let_go` has the ids of strangers that a person has given up."""
        backends = {(each.project, each.spec.type): each for each in await self._clouds.backends(project)}
        places = {(*key, region) for key, backend in backends.items() for region in backend.spec.regions}
        places.update(place for place in await self._chassis.db.read(self.used_places) if place[:2] in backends)
        response, failures = SweepResponse(), dict[tuple[str, str], list[str]]()

        async def visit(place: Place) -> None:
            try:
                findings = await self.sweep_region(place, dry_run=dry_run, let_go=let_go)
            except CloudError as error:
                failures.setdefault((place[1], str(error)), []).append(place[2])
            else:
                response.findings.extend(findings)
                if not dry_run:
                    await self._record(place, [found for found in findings if found.leaked], actor)

        await asyncio.gather(*map(visit, sorted(places)))
        for (backend, error), regions in failures.items():
            response.problems.append(f"Cannot sweep {backend} {', '.join(sorted(regions))}: {error}")
        return response

    async def _record(self, place: Place, leaks: list[Finding], actor: str) -> None:
        """A disk or a stranger stays, and each sweep finds it again. It gets one event."""
        project, backend, region = place
        news = [found for found in leaks if (found.id, found.stranger) not in self._recorded.get(place, ())]
        self._leaks.labels(backend).inc(len(leaks))

        def write(tx: Transaction) -> None:
            for found in news:
                message = f"A sweep found the {found.kind} {found.id} in {region}. {found.message}"
                journal.note(tx, journal.Thing(project, "backend", backend, backend), message, occasion=Occasion.leak)

        if news:
            await self._chassis.db.write(write, actor=actor)
        self._recorded[place] = {(found.id, found.stranger) for found in leaks}

    async def on_timer(self, name: str) -> None:
        await self._chassis.reconcile(name, self._if_due, Alarm())

    async def _if_due(self) -> datetime:
        if self._due <= self._chassis.world.now():
            response = await self.once()
            for found in response.findings:
                log.warning("%s %s in %s %s: %s", found.kind, found.id, found.backend, found.region, found.message)
            for problem in response.problems:
                log.warning("%s", problem)
            self._due = self._chassis.world.now() + self._clouds.policy.sweep_interval
        return self._due
