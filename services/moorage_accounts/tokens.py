"""Tokens: making, signing, revoking and forgetting them."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, delete, func, or_, select

from moorage.api.accounts.v1 import accounts_pb2 as pb
from moorage.errors import ResourceExhausted
from moorage.wire.times import timestamp
from moorage_accounts import keys, topics
from moorage_accounts.tables import SigningKey, Token, User
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Claims, Kind, sign
from moorage_chassis.vault import Vault

MAX_TOKENS = 2000
# Envoys on other machines judge expiry by their own clocks.
KEPT_AFTER_EXPIRY = timedelta(days=1)


def add(tx: Transaction, user: User, name: str, expires_at: datetime | None, parent_id: str | None = None) -> Token:
    # Revoked ones count, since every service and Envoy must know of them.
    if (tx.session.scalar(select(func.count()).where(Token.subject == user.id, _unexpired(tx.now))) or 0) >= MAX_TOKENS:
        raise ResourceExhausted(f"A user may have {MAX_TOKENS:,} tokens that have not expired, revoked ones included.")
    token = _new(tx, Kind.USER, user.id, name)
    token.expires_at, token.parent_id = expires_at, parent_id
    _note(tx, user, token, "Created")
    return token


def standing(tx: Transaction, kind: Kind, subject: str) -> Token:
    token = tx.session.scalar(live(subject, tx.now).where(Token.standing))
    token = token or _new(tx, kind, subject, "moorage up" if kind == Kind.USER else "agent")
    token.standing = True
    return token


def revoke(tx: Transaction, user: User, token: Token) -> None:
    for each in tx.session.scalars(select(Token).where(or_(Token.id == token.id, Token.parent_id == token.id))):
        if not each.revoked:
            each.revoked, each.revision = True, tx.revision
            _note(tx, user, each, "Revoked")
    tx.wake(topics.ACCESS)


def value_of(tx: Transaction, vault: Vault, token: Token) -> str:
    key = keys.current(tx.session)
    assert key is not None
    token.key = key
    claims = Claims(token.id, Kind(token.kind), token.subject, token.expires_at, key.id)
    return sign(claims, keys.private_half(key, vault))


def live(subject: str, now: datetime) -> Select[Token]:
    return select(Token).where(Token.subject == subject, ~Token.revoked, _unexpired(now))


def forget_dead(tx: Transaction) -> None:
    """Those that no longer need their revocation, which every service and Envoy would have to be told of."""
    retired = Token.key_id.in_(select(SigningKey.id).where(~SigningKey.for_agents))
    tx.session.execute(delete(Token).where(or_(Token.expires_at < tx.now - KEPT_AFTER_EXPIRY, retired)))


def message_of(token: Token, user: User, caller: Caller | None) -> pb.Token:
    return pb.Token(
        id=token.id,
        name=token.name,
        create_time=timestamp(token.created_at),
        expire_time=timestamp(min(filter(None, (token.expires_at, token.key.users_until)), default=None)),
        revoked=token.revoked,
        user=user.name,
        session=token.parent_id is not None,
        current=bool(caller and caller.token_id == token.id),
    )


def _unexpired(now: datetime) -> ColumnElement[bool]:
    return or_(Token.expires_at.is_(None), Token.expires_at > now) & Token.key.has(SigningKey.for_users)


def _new(tx: Transaction, kind: Kind, subject: str, name: str) -> Token:
    token = Token(
        id=tx.world.new_id(),
        kind=kind,
        subject=subject,
        name=name,
        standing=False,
        key=keys.current(tx.session),
        created_at=tx.now,
        revoked=False,
        revision=tx.revision,
    )
    tx.session.add(token)
    return token


def _note(tx: Transaction, user: User, token: Token, deed: str) -> None:
    message = deed if tx.actor == user.name else f"{deed}, for {user.name}"
    journal.note(tx, journal.Thing(user.project, "token", token.id, token.name), message)
