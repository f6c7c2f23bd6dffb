"""Obtains and renews the certificates of gateways that use ACME."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.errors import Unavailable
from moorage.threads import in_thread
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_proxy import topics
from moorage_proxy.gateways import store
from moorage_proxy.landscape import Keys, Landscape
from moorage_proxy.policy import Policy
from moorage_proxy.steering.envoys import Envoys
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.tables import Certificate, Gateway

T = TypeVar("T")

# In minutes. Let's Encrypt allows five failures an hour for one name.
PAUSES = (1, 5, 20, 40, 60, 180)
ORDERS_AT_ONCE = 4


class Renewer:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, envoys: Envoys, policy: Policy, term: Term) -> None:
        self._chassis = chassis
        self._surveyor = surveyor
        self._envoys = envoys
        self._policy = policy
        self._term = term

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.CERTIFICATES) as alarm:
            await self._chassis.reconcile("certificates", self._run_pass, alarm)

    async def _run_pass(self) -> datetime | None:
        landscape, now = self._surveyor.landscape, self._chassis.world.now()
        if not (landscape and (wanted := _wanted(landscape))):
            return None
        known = await self._chassis.db.read(_due_times)
        due = sorted((known.get(hostname, now), hostname) for hostname in wanted)
        ordered = [hostname for time, hostname in due[:ORDERS_AT_ONCE] if time <= now]
        await asyncio.gather(*(self._obtain(hostname, wanted[hostname]) for hostname in ordered))
        return due[0][0]

    async def _obtain(self, hostname: str, gateway_id: str) -> None:
        outcome: Keys | str
        try:
            outcome = await self._order(hostname)
        except Unavailable as failure:
            outcome = str(failure)
        finally:
            await self._surveyor.set_challenge(hostname, None)
        await self._term.write(partial(self._record, hostname=hostname, gateway_id=gateway_id, outcome=outcome))

    async def _order(self, hostname: str) -> Keys:
        from moorage_proxy.gateways.authority import Order  # most servers never need the library

        directory = self._policy.acme_directory
        seed = self._chassis.vault.derive(f"acme {directory}")
        order = await _apart(lambda: Order(directory, self._policy.acme_ca, seed, hostname))
        await self._surveyor.set_challenge(hostname, order.challenge)
        await self._envoys.catch_up(await self._surveyor.current())
        return await _apart(order.finish)

    def _record(self, tx: Transaction, hostname: str, gateway_id: str, outcome: Keys | str) -> None:
        gateway = tx.session.get(Gateway, gateway_id)
        if gateway is None or not gateway.spec.HasField("acme") or hostname.partition(".")[2] != gateway.domain:
            return
        # That of a stopped service is kept until it expires, since a directory limits how often it issues one.
        gateway.certificates[:] = [
            each for each in gateway.certificates if each.hostname == hostname or _is_of_use(each, tx.now)
        ]
        if (row := tx.session.get(Certificate, hostname)) is None:
            gateway.certificates.append(row := Certificate(hostname=hostname, chain="", failures=0))
        if isinstance(outcome, Keys):
            store.keep(row, outcome, self._chassis.vault)
        else:
            row.due_at = tx.now + timedelta(minutes=PAUSES[min(row.failures, len(PAUSES) - 1)])
            row.problem, row.failures = outcome.replace("\0", ""), row.failures + 1
        tx.wake(topics.GATEWAYS)


def _wanted(landscape: Landscape) -> dict[str, str]:
    """Each host name's gateway."""
    wanted = {}
    for site in landscape.sites.values():
        if site.front and site.front.uses_acme:
            names = [site.hostname] * site.has_https + [site.front.models_hostname] * site.record.ingress.HasField(
                "model"
            )
            wanted.update(dict.fromkeys(names, site.front.id))
    return wanted


def _due_times(session: Session) -> Mapping[str, datetime]:
    return dict(session.execute(select(Certificate.hostname, Certificate.due_at)).tuples().all())


def _is_of_use(row: Certificate, now: datetime) -> bool:
    return max(row.expires_at or row.due_at, row.due_at + timedelta(minutes=PAUSES[-1])) > now


async def _apart(work: Callable[[], T]) -> T:
    """In a thread that does not hold up the server's exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    in_thread(run)
    return await asyncio.wrap_future(result)
