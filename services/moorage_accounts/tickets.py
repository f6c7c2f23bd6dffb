"""Codes that sign a browser in, so that no lasting token gets into a URL or a cookie."""

import hmac
from datetime import timedelta

from sqlalchemy import delete, func, select

from moorage.errors import ResourceExhausted, Unauthenticated
from moorage_accounts import tokens
from moorage_accounts.tables import Ticket, Token, User
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault

LIFE = timedelta(minutes=1)
SESSION_LIFE = timedelta(days=7)
MAX_OPEN = 100


def add(tx: Transaction, token_id: str) -> Ticket:
    tx.session.execute(delete(Ticket).where(Ticket.expires_at <= tx.now))
    if (tx.session.scalar(select(func.count()).where(Ticket.token_id == token_id)) or 0) >= MAX_OPEN:
        raise ResourceExhausted(f"A token may make at most {MAX_OPEN} unused tickets a minute.")
    tx.session.add(ticket := Ticket(id=tx.world.new_id(), token_id=token_id, expires_at=tx.now + LIFE))
    return ticket


def code_of(ticket_id: str, vault: Vault) -> str:
    return f"{ticket_id}.{vault.derive(f'ticket {ticket_id}').hex()}"


def id_in(code: str, vault: Vault) -> str:
    ticket_id = code.partition(".")[0]
    if not hmac.compare_digest(code.encode(), code_of(ticket_id, vault).encode()):
        raise spent()
    return ticket_id


def redeem(tx: Transaction, ticket_id: str) -> Token:
    ticket = tx.session.get(Ticket, ticket_id)
    source = tx.session.get(Token, ticket.token_id) if ticket and ticket.expires_at > tx.now else None
    if source is None or source.revoked or not source.key.for_users:
        raise spent()
    tx.session.delete(ticket)
    user = tx.session.get_one(User, source.subject)
    tx.actor = user.name
    expires_at = min(filter(None, (tx.now + SESSION_LIFE, source.expires_at, source.key.users_until)))
    return tokens.add(tx, user, "console", expires_at, source.parent_id or source.id)


def spent() -> Unauthenticated:
    message = "That sign-in link has been used, or is more than a minute old. `moorage console` makes another."
    return Unauthenticated(message, reason="TICKET_INVALID")
