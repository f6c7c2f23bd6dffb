"""Queries and changes on the accounts' tables."""

from datetime import timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import accounts_pb2
from moorage.api.accounts.v1.internal_pb2 import AccessRecord, VerificationKey
from moorage.errors import NotFound
from moorage.wire.times import timestamp
from moorage_accounts.tables import Member, Project, SigningKey, Token, User
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.rpc import tokens
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Claims, Kind
from moorage_chassis.vault import Vault

ACCESS_TOPIC = "access"
FIRST_ADMIN = "admin"
FIRST_PROJECT = "main"


def found_installation(tx: Transaction, vault: Vault) -> None:
    """Makes the signing key, the first admin and the first project, unless they exist."""
    if key := _current_key(tx.session):
        vault.unseal(key.sealed_private_key)  # a wrong encryption key is refused at the start, not at first use
        return
    private_key = Ed25519PrivateKey.generate()
    admin = User(id=tx.world.new_id(), name=FIRST_ADMIN, admin=True, revision=tx.revision)
    key = SigningKey(
        id=tx.world.new_id(),
        public_key=private_key.public_key().public_bytes_raw(),
        sealed_private_key=vault.seal(private_key.private_bytes_raw()),
        revision=tx.revision,
    )
    tx.session.add_all([admin, key])
    tx.session.flush()
    tx.session.add(Project(name=FIRST_PROJECT, revision=tx.revision, members=[Member(user_id=admin.id)]))
    tx.wake(ACCESS_TOPIC)


def first_admin_id(session: Session) -> str:
    return session.scalars(select(User.id).where(User.name == FIRST_ADMIN)).one()


def add_token(
    tx: Transaction, kind: Kind, subject: str, name: str, *, ttl: timedelta | None = None, standing: bool = False
) -> Token:
    key = _current_key(tx.session)
    assert key is not None
    token = Token(
        id=tx.world.new_id(),
        kind=kind,
        subject=subject,
        name=name,
        standing=standing,
        key_id=key.id,
        created_at=tx.now,
        expires_at=None if ttl is None else tx.now + ttl,
        revoked=False,
        revision=tx.revision,
    )
    tx.session.add(token)
    if not standing:
        journal.note(tx, journal.Thing("", "token", token.id, name), "Created")
    return token


def standing_token(tx: Transaction, kind: Kind, subject: str) -> Token:
    token = tx.session.scalar(live_tokens(subject).where(Token.standing))
    return token or add_token(tx, kind, subject, "moorage up" if kind == Kind.USER else "agent", standing=True)


def revoke_token(tx: Transaction, subject: str, token_id: str) -> Token:
    token = tx.session.get(Token, token_id)
    if token is None or token.subject != subject:
        raise NotFound(f"You have no token with the id `{token_id}`.")
    journal.note(tx, journal.Thing("", "token", token.id, token.name), "Revoked")
    token.revoked, token.revision = True, tx.revision
    tx.wake(ACCESS_TOPIC)
    return token


def token_value(session: Session, vault: Vault, token: Token) -> str:
    key = session.get_one(SigningKey, token.key_id)
    private_key = Ed25519PrivateKey.from_private_bytes(vault.unseal(key.sealed_private_key))
    return tokens.sign(Claims(token.id, Kind(token.kind), token.subject, token.expires_at), key.id, private_key)


def live_tokens(subject: str) -> Select[Token]:
    return select(Token).where(Token.subject == subject, ~Token.revoked)


def projects_of(caller: Caller) -> Select[Project]:
    return select(Project) if caller.admin else select(Project).where(Project.members.any(user_id=caller.id))


def access_records(session: Session, after: int | None) -> list[AccessRecord]:
    after = after or 0
    keys = session.scalars(select(SigningKey).where(SigningKey.revision > after))
    users = session.scalars(select(User).where(User.revision > after))
    projects = session.scalars(select(Project).where(Project.revision > after))
    revoked = session.scalars(select(Token.id).where(Token.revision > after, Token.revoked))
    return [
        *(AccessRecord(key=VerificationKey(id=key.id, public_key=key.public_key)) for key in keys),
        *(AccessRecord(user=accounts_pb2.User(id=user.id, name=user.name, admin=user.admin)) for user in users),
        *(AccessRecord(project=project_message(project)) for project in projects),
        *(AccessRecord(revoked_token_id=token_id) for token_id in revoked),
    ]


def project_message(project: Project) -> accounts_pb2.Project:
    return accounts_pb2.Project(name=project.name, member_ids=[member.user_id for member in project.members])


def token_message(token: Token) -> accounts_pb2.Token:
    return accounts_pb2.Token(
        id=token.id,
        name=token.name,
        create_time=timestamp(token.created_at),
        expire_time=timestamp(token.expires_at),
        revoked=token.revoked,
    )


def _current_key(session: Session) -> SigningKey | None:
    return session.scalar(select(SigningKey).order_by(SigningKey.revision.desc()).limit(1))
