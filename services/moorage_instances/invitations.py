"""Single-use invitations to a fleet. Only a digest of each secret is stored."""

import hashlib
import ssl
from datetime import datetime, timedelta

from sqlalchemy import delete, select

from moorage.api.instances.v1 import fleets_pb2 as pb
from moorage.api.instances.v1.agent_pb2 import JoinToken
from moorage.api.instances.v1.states_pb2 import FleetStatus
from moorage.errors import FailedPrecondition, Unauthenticated
from moorage.wire.messages import as_word
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_instances.policy import Gateway
from moorage_instances.tables import Fleet, Invitation

LIFETIME = timedelta(hours=1)


def create(tx: Transaction, vault: Vault, fleet: Fleet, instance_id: str = "", until: datetime | None = None) -> str:
    """One for a rented machine has its instance's id."""
    if fleet.status != FleetStatus.active:
        raise FailedPrecondition(f"The fleet `{fleet.name}` is being deleted.")
    if fleet.rents and not instance_id:
        raise FailedPrecondition(f"The fleet `{fleet.name}` rents its machines, and no other can join it.")
    tx.session.execute(delete(Invitation).where(Invitation.expires_at < tx.now - LIFETIME))
    name, until = instance_id or tx.world.new_id(), until or tx.now + LIFETIME
    digest = hashlib.sha256(secret_of(vault, name)).digest()
    tx.session.add(Invitation(id=name, digest=digest, fleet_id=fleet.id, expires_at=until, spent=False))
    return name


def message_of(invitation: Invitation, vault: Vault, gateway: Gateway) -> pb.Invitation:
    token = JoinToken(
        address=gateway.address or f"127.0.0.1:{gateway.port}",
        ca=ssl.PEM_cert_to_DER_cert(gateway.ca) if gateway.tls else b"",
        secret=secret_of(vault, invitation.id),
    )
    return pb.Invitation(token=as_word(token), expire_time=timestamp(invitation.expires_at))


def find(tx: Transaction, secret: bytes) -> Invitation:
    invitation = tx.session.scalar(select(Invitation).where(Invitation.digest == hashlib.sha256(secret).digest()))
    if invitation is None or invitation.expires_at <= tx.now:
        raise _void("has expired, or is not this server's")
    return invitation


def spend(tx: Transaction, invitation: Invitation) -> Fleet:
    fleet = tx.session.get_one(Fleet, invitation.fleet_id)
    if invitation.spent or fleet.status != FleetStatus.active:
        raise _void("has been used" if invitation.spent else "is for a fleet that was deleted")
    invitation.spent = True
    return fleet


def secret_of(vault: Vault, invitation_id: str) -> bytes:
    return vault.derive(f"invitation {invitation_id}")


def _void(phrase: str) -> Unauthenticated:
    return Unauthenticated(f"That invitation {phrase}. `moorage fleet invite` makes another.", reason="INVITATION_VOID")
