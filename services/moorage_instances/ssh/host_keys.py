"""Host keys, pinned on first use."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.states_pb2 import Contact
from moorage.errors import FailedPrecondition
from moorage.wire.fleet_rules import address_of, place_of
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_instances import store, topics
from moorage_instances.tables import HostKey, Instance


class ShownKey(NamedTuple):
    algorithm: str
    fingerprint: str


Keys = Mapping[str, ShownKey]
"""By place."""


def pinned_for(session: Session, instance: Instance) -> Keys:
    return {pin.place: ShownKey(pin.algorithm, pin.fingerprint) for pin in _pins_of(session, instance)}


def _pins_of(session: Session, instance: Instance) -> list[HostKey]:
    places = [place_of(instance.ssh), address_of(instance.ssh.jump)] if instance.ssh else []
    return list(
        session.scalars(select(HostKey).where(HostKey.fleet_id == instance.fleet_id, HostKey.place.in_(places)))
    )


def record(tx: Transaction, instance: Instance, shown: Keys) -> None:
    for place, (algorithm, fingerprint) in shown.items():
        if pin := tx.session.get(HostKey, (instance.fleet_id, place)):
            pin.offered = "" if fingerprint == pin.fingerprint else fingerprint
        else:
            pin = HostKey(fleet_id=instance.fleet_id, place=place, algorithm=algorithm, fingerprint=fingerprint)
            pin.offered = ""
            tx.session.add(pin)


def trust(tx: Transaction, instance: Instance, fingerprint: str) -> None:
    changed = [pin for pin in _pins_of(tx.session, instance) if pin.offered and pin.offered == fingerprint]
    if not changed:
        raise FailedPrecondition(f"`{instance.name}` has shown no new host key with that fingerprint.")
    journal.note(tx, instance, f"Trusted the host key {fingerprint}")
    for pin in changed:
        pin.fingerprint, pin.offered = fingerprint, ""
    for member in store.members_of(tx.session, instance.fleet):  # others may be behind the same jump host
        if fingerprint in member.problem and member.contact != Contact.reachable:
            member.ssh_revision, member.problem = tx.revision, ""
            store.publish(tx, member, topics.MEMBERSHIP)
