"""Checks credentials with their providers."""

import asyncio
import logging
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.units import capitalized
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_clouds import providers
from moorage_clouds.access import account_problem
from moorage_clouds.contract import Account, Owner
from moorage_clouds.errors import CloudError
from moorage_offers import backends, topics
from moorage_offers.mirror import Mirror
from moorage_offers.tables import Backend

log = logging.getLogger(__name__)

CHECK_AGAIN_AFTER = timedelta(minutes=1)
# Whoever needs a backend has it checked again at once, but not this soon after a failure.
HURRY_AFTER = timedelta(seconds=3)
PATIENCE = 20.0


async def account_of(project: str, spec: BackendSpec) -> Account | str:
    """Or why the credentials do not work."""
    try:
        return await asyncio.to_thread(
            lambda: providers.installed()[spec.type].connect(spec, Owner("", project)).account()
        )
    except CloudError as error:
        return f"The credentials for {spec.type} failed their check: {error}"


async def present_problem(backend: pb.Backend) -> str:
    """Of credentials that once passed, and may have expired."""
    try:
        async with asyncio.timeout(PATIENCE):
            answer = await account_of(backend.project, backend.spec)
    except TimeoutError:
        return "The provider does not answer"
    return answer if isinstance(answer, str) else capitalized(account_problem(backend, answer))


class Checker:
    """Looks after the backends from the settings. One that is set through the API is checked in that call."""

    def __init__(self, chassis: Chassis, mirror: Mirror) -> None:
        self._chassis = chassis
        self._mirror = mirror

    async def run(self, term: Term) -> None:
        with self._chassis.db.wakeups.subscribe(topics.BACKENDS) as alarm:
            await self._chassis.reconcile("credentials", partial(self._check_due, term), alarm)

    async def await_checks(self, project: str) -> None:
        def hurry(tx: Transaction) -> None:
            for row in _unchecked(tx.session):
                row.checked_at = None
            tx.wake(topics.BACKENDS, topics.CHANGED)

        def waiting() -> list[Backend]:
            return [row for row in self._mirror.state.backends if row.project == project and row.sealed_unchecked]

        now = self._chassis.world.now()
        if any(row.checked_at and now - row.checked_at > HURRY_AFTER for row in waiting()):
            await self._chassis.db.write(hurry)
            await self._mirror.load()
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while any(row.checked_at is None for row in waiting()):
                    await self._mirror.next_change()

    async def _check_due(self, term: Term) -> datetime | None:
        now, vault, later = self._chassis.world.now(), self._chassis.vault, []
        for row in await self._chassis.db.read(_unchecked):
            if row.checked_at and row.checked_at + CHECK_AGAIN_AFTER > now:
                later.append(row.checked_at + CHECK_AGAIN_AFTER)
                continue
            spec = BackendSpec.FromString(vault.unseal(row.sealed_unchecked or b""))
            if isinstance(answer := await account_of(row.project, spec), str) and answer != row.problem:
                log.warning("%s", answer)
            await term.write(partial(backends.record_check, vault=vault, project=row.project, spec=spec, answer=answer))
        return min(later, default=None)


def _unchecked(session: Session) -> list[Backend]:
    return list(session.scalars(select(Backend).where(Backend.sealed_unchecked.is_not(None))))
