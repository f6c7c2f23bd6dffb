"""Request ids: a write that is repeated takes effect once."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, tuple_
from sqlalchemy.orm import Session

from moorage.errors import InvalidArgument, Violation
from moorage_chassis.db.database import Database, Transaction
from moorage_chassis.db.tables import Receipt
from moorage_chassis.vault import Vault

MAX_REQUEST_ID = 128
LIFETIME = timedelta(days=30)
DROPS_AT_ONCE = 1000

_FIND = select(Receipt.fingerprint, Receipt.resource_id).where(
    Receipt.caller_id == bindparam("caller_id"), Receipt.request_id == bindparam("request_id")
)
_ADD = insert(Receipt)


def was_seen(session: Session, caller_id: str, request: Any) -> bool:
    """A repeat must get its first answer, even if its checks would no longer pass."""
    return session.get(Receipt, (caller_id, request.request_id)) is not None


async def is_repeat(db: Database, caller_id: str, request: Any) -> bool:
    return await db.read(lambda session: was_seen(session, caller_id, request))


def once(tx: Transaction, vault: Vault, caller_id: str, request: Any, act: Callable[[], str]) -> str:
    """Returns the id of the resource that `act` touches, or that it touched when the request first came."""
    if not request.request_id:
        return act()
    if len(request.request_id) > MAX_REQUEST_ID:
        raise InvalidArgument.of(Violation("request_id", f"must be at most {MAX_REQUEST_ID} characters"))
    fingerprint = vault.fingerprint(request)
    key, connection = {"caller_id": caller_id, "request_id": request.request_id}, tx.session.connection()
    if receipt := connection.execute(_FIND, key).first():
        if receipt.fingerprint != fingerprint:
            raise InvalidArgument.of(Violation("request_id", "was already used for a different request"))
        return str(receipt.resource_id)
    resource_id = act()
    connection.execute(_ADD, {**key, "fingerprint": fingerprint, "resource_id": resource_id, "time": tx.now})
    return resource_id


def drop_expired(tx: Transaction) -> bool:
    """Returns whether there may be more."""
    key = Receipt.caller_id, Receipt.request_id
    expired = select(*key).where(Receipt.time < tx.now - LIFETIME).limit(DROPS_AT_ONCE)
    return tx.session.connection().execute(delete(Receipt).where(tuple_(*key).in_(expired))).rowcount == DROPS_AT_ONCE
