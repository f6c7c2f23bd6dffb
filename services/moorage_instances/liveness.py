"""Judges which hosts have gone silent."""

from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from moorage.api.instances.v1.states_pb2 import Contact
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_instances import restoring, store, topics
from moorage_instances.policy import Policy
from moorage_instances.tables import Instance
from moorage_instances.views import CONTACT_MESSAGES


def silence_limit_of(instance: Instance, policy: Policy) -> timedelta:
    return instance.fleet.spec.silence_limit.ToTimedelta() or policy.silence_limit


def judge(silence: timedelta, limit: timedelta, policy: Policy) -> Contact.Enum.ValueType:
    if silence >= limit:
        return Contact.lost
    return Contact.unreachable if silence >= policy.unreachable_after else Contact.reachable


class LivenessJudge:
    def __init__(self, chassis: Chassis, policy: Policy, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._term = term
        self._listening_since = self._last_pass = chassis.world.now()

    async def run(self) -> None:
        await self._chassis.reconcile("liveness", self.run_pass, Alarm())

    async def run_pass(self) -> datetime:
        now = self._chassis.world.now()
        # A long gap means that this side was suspended or had no database. That is not the hosts' silence.
        if now - self._last_pass > self._policy.heartbeat_interval * 2:
            self._listening_since = now
        if await self._chassis.db.read(lambda session: self._verdicts(session, now)):
            await self._term.write(lambda tx: self._mark(tx, now))
        has_waited = now - self._listening_since >= self._policy.silence_limit
        if has_waited and any(await self._chassis.db.read(_never_heard)):
            await self._term.write(_stop_waiting)
        self._last_pass = now
        return now + self._policy.heartbeat_interval

    def _mark(self, tx: Transaction, now: datetime) -> None:
        for instance, contact in self._verdicts(tx.session, now):
            instance.contact = contact
            journal.note(tx, instance, CONTACT_MESSAGES[contact])
            store.publish(tx, instance, topics.MEMBERSHIP, topics.REMOVALS)

    def _verdicts(self, session: Session, now: datetime) -> list[tuple[Instance, Contact.Enum.ValueType]]:
        policy = self._policy
        late = now - min(policy.unreachable_after, policy.silence_limit)
        quiet = store.LIVE.where(Instance.seen_at <= late, Instance.contact != Contact.lost)
        verdicts = (
            (each, judge(now - max(each.seen_at or now, self._listening_since), silence_limit_of(each, policy), policy))
            for each in session.scalars(quiet)
        )
        # A rented machine may have shut down with a result on its disk, so it is lost only once its provider was asked.
        capped = ((each, min(contact, Contact.unreachable) if each.machine else contact) for each, contact in verdicts)
        return [(each, contact) for each, contact in capped if contact > each.contact]  # only a heartbeat improves it


def _never_heard(session: Session) -> list[Instance]:
    """Without a first heartbeat they are never lost, and a restore's caution would keep them for ever."""
    return list(session.scalars(store.LIVE.where(Instance.seen_at.is_(None), Instance.caution != "")))


def _stop_waiting(tx: Transaction) -> None:
    for instance in _never_heard(tx.session):
        restoring.set_caution(tx, instance, "")
