"""The keys that sign tokens."""

from datetime import datetime, timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage_accounts import topics
from moorage_accounts.tables import SigningKey
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault

# An agent renews its token with its next heartbeat, and a host may be off for a while.
LEAST_FOR_AGENTS = timedelta(days=1)


def current(session: Session) -> SigningKey | None:
    return session.scalar(select(SigningKey).where(SigningKey.sealed_private_key.is_not(None)))


def private_half(key: SigningKey, vault: Vault) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(vault.unseal(key.sealed_private_key or b""))


def add(tx: Transaction, vault: Vault) -> SigningKey:
    private_key = Ed25519PrivateKey.generate()
    key = SigningKey(
        id=tx.world.new_id(),
        public_key=private_key.public_key().public_bytes_raw(),
        sealed_private_key=vault.seal(private_key.private_bytes_raw()),
        revision=tx.revision,
    )
    tx.session.add(key)
    tx.wake(topics.ACCESS)
    return key


def rotate(tx: Transaction, vault: Vault, retire_after: timedelta) -> SigningKey:
    """Returns the key that was current. No earlier key outlasts it."""
    earlier, users_until = current(tx.session), tx.now + retire_after
    agents_until = tx.now + max(retire_after, LEAST_FOR_AGENTS)
    assert earlier is not None
    for key in tx.session.scalars(select(SigningKey).where(SigningKey.for_agents)):
        key.users_until = min(key.users_until or users_until, users_until)
        key.agents_until = min(key.agents_until or agents_until, agents_until)
        key.sealed_private_key, key.revision = None, tx.revision
    fresh = add(tx, vault)
    message = f"Took over. Users' earlier tokens work until {users_until:%Y-%m-%d %H:%M} UTC"
    journal.note(tx, journal.Thing("", "key", fresh.id, "signing"), message)
    retire(tx)
    tx.wake(topics.KEYS)
    return earlier


def retire(tx: Transaction) -> None:
    for key in tx.session.scalars(select(SigningKey).where(SigningKey.for_agents)):
        uses = [until is None or until > tx.now for until in (key.users_until, key.agents_until)]
        if uses != [key.for_users, key.for_agents]:
            (key.for_users, key.for_agents), key.revision = uses, tx.revision
            tx.wake(topics.ACCESS)


def next_retirement(session: Session) -> datetime | None:
    keys = session.scalars(select(SigningKey).where(SigningKey.for_agents))
    times = (key.users_until if key.for_users else key.agents_until for key in keys)
    return min(filter(None, times), default=None)
