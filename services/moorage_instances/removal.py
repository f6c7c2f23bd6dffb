"""A host's way out of its fleet: its jobs end, its agent cleans it, and it is forgotten."""

from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.states_pb2 import Contact, FleetStatus, InstanceStatus
from moorage.wire.backends import LOCAL
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_instances import store, topics
from moorage_instances.liveness import silence_limit_of
from moorage_instances.policy import Policy
from moorage_instances.tables import FLEETS, INSTANCES, Fleet, HostKey, Instance, Order


def delete_fleet(tx: Transaction, fleet: Fleet, *, force: bool) -> None:
    if fleet.status == FleetStatus.active:
        FLEETS.move(tx, fleet, FleetStatus.terminating, "Its hosts are being removed")
    for instance in store.members_of(tx.session, fleet):
        start(tx, instance, force=force, why="Its fleet was deleted" * fleet.rents)
    store.touch_orders(tx, fleet.project)
    tx.wake(topics.REMOVALS)


def start(tx: Transaction, instance: Instance, *, force: bool, why: str = "") -> None:
    if INSTANCES.is_final(instance.status):
        return
    if not instance.removal_at:
        instance.removal_at = tx.now
        usual = "It was deleted" if instance.machine else "It is cleaned once its jobs have ended"
        INSTANCES.move(tx, instance, InstanceStatus.terminating, why or usual)
        if instance.order_id:
            store.touch(tx, tx.session.get_one(Order, instance.order_id))
    if force and tx.actor and not instance.forced:
        journal.note(tx, instance, "It is removed by force")
    if force and tx.actor:
        instance.caution = ""
    instance.forced |= force
    store.publish(tx, instance, topics.MEMBERSHIP, topics.REMOVALS)


def may_retire(instance: Instance) -> bool:
    """Whether its agent is to clean the host now, or its provider to end it."""
    if instance.caution and instance.contact != Contact.lost:
        return False
    return bool(instance.removal_at) and (instance.forced or not instance.holdings)


def finish(tx: Transaction, instance: Instance, message: str) -> None:
    INSTANCES.move(tx, instance, InstanceStatus.terminated, message)
    instance.current_name = instance.sealed_ssh = None
    store.publish(tx, instance, topics.MEMBERSHIP, topics.REMOVALS)


class Remover:
    """Ends the removals that no agent will confirm, and then the fleets that have become empty."""

    def __init__(self, chassis: Chassis, policy: Policy, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._term = term

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.REMOVALS) as alarm:
            await self._chassis.reconcile("removals", self.run_pass, alarm)

    async def run_pass(self) -> None:
        now = self._chassis.world.now()
        if await self._chassis.db.read(lambda session: self._due(session, now) or _emptied(session)):
            await self._term.write(self._write)

    def _write(self, tx: Transaction) -> None:
        for instance, message in self._due(tx.session, tx.now):
            finish(tx, instance, message)
        for fleet in _emptied(tx.session):
            FLEETS.move(tx, fleet, FleetStatus.terminated, "Deleted")
            fleet.current_name = fleet.sealed_env = None
            tx.session.execute(delete(HostKey).where(HostKey.fleet_id == fleet.id))

    def _due(self, session: Session, now: datetime) -> list[tuple[Instance, str]]:
        leaving = session.scalars(select(Instance).where(Instance.status == InstanceStatus.terminating))
        own = (each for each in leaving if may_retire(each) and not each.machine)  # only its provider ends a rented one
        return [(each, message) for each in own if (message := self._verdict(each, now))]

    def _verdict(self, instance: Instance, now: datetime) -> str:
        assert instance.removal_at is not None
        if instance.backend == LOCAL or instance.setup is None:
            return "Removed"
        overdue = now - instance.removal_at >= silence_limit_of(instance, self._policy)
        if instance.contact == Contact.lost or (instance.contact != Contact.reachable and (instance.forced or overdue)):
            return f"Removed, but not cleaned. Run `{instance.setup.folder}/remove` on it"
        return ""


def _emptied(session: Session) -> list[Fleet]:
    occupied = select(Instance.fleet_id).where(Instance.current_name.is_not(None))
    return list(
        session.scalars(select(Fleet).where(Fleet.status == FleetStatus.terminating, Fleet.id.not_in(occupied)))
    )
