from datetime import datetime
from pathlib import Path

from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from moorage.api.common.v1.roles_pb2 import Role
from moorage_chassis.db.columns import ProtoEnum, new_registry
from moorage_chassis.db.migrate import Schema


class Base(DeclarativeBase):
    registry = new_registry()


class SigningKey(Base):
    __tablename__ = "signing_keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    public_key: Mapped[bytes]
    sealed_private_key: Mapped[bytes | None]  # only the current key has one
    users_until: Mapped[datetime | None]
    agents_until: Mapped[datetime | None]
    for_users: Mapped[bool] = mapped_column(default=True)
    for_agents: Mapped[bool] = mapped_column(default=True)
    revision: Mapped[int]


class User(Base):
    """A deleted one keeps its row, so that watches can tell of it."""

    __tablename__ = "users"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    handle: Mapped[str | None] = mapped_column(unique=True)  # the name in lower case, until the user is deleted
    email: Mapped[str | None] = mapped_column(unique=True)
    admin: Mapped[bool]
    suspended: Mapped[bool] = mapped_column(default=False)
    project: Mapped[str] = mapped_column(default="")  # a service account's
    created_at: Mapped[datetime]
    revision: Mapped[int] = mapped_column(index=True)


class Project(Base):
    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(primary_key=True)
    public: Mapped[bool]
    archived: Mapped[bool] = mapped_column(default=False)
    founder_id: Mapped[str] = mapped_column(ForeignKey(User.id), index=True)
    founded_by_admin: Mapped[bool]
    created_at: Mapped[datetime]
    revision: Mapped[int] = mapped_column(index=True)
    members: Mapped[list["Member"]] = relationship(lazy="selectin", cascade="all, delete-orphan")


class Member(Base):
    __tablename__ = "members"

    project: Mapped[str] = mapped_column(ForeignKey(Project.name), primary_key=True)
    user_id: Mapped[str] = mapped_column(ForeignKey(User.id), primary_key=True, index=True)
    role: Mapped[Role.Enum.ValueType] = mapped_column(ProtoEnum(Role.Enum))
    user: Mapped[User] = relationship(lazy="joined")


class Token(Base):
    """A token's claims. Its value is never stored."""

    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    subject: Mapped[str] = mapped_column(index=True)
    name: Mapped[str]
    standing: Mapped[bool]  # the one that the server itself hands to its subject
    parent_id: Mapped[str | None] = mapped_column(index=True)  # for a session, the token that it came from
    key_id: Mapped[str] = mapped_column(ForeignKey(SigningKey.id))  # the latest to have signed it
    created_at: Mapped[datetime]
    expires_at: Mapped[datetime | None]
    revoked: Mapped[bool]
    revision: Mapped[int] = mapped_column(index=True)
    key: Mapped[SigningKey] = relationship(lazy="joined")


class Ticket(Base):
    """One that has not been used. Its code is never stored."""

    __tablename__ = "tickets"

    id: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[str] = mapped_column(index=True)
    expires_at: Mapped[datetime]


class Secret(Base):
    __tablename__ = "secrets"

    project: Mapped[str] = mapped_column(ForeignKey(Project.name), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    sealed_value: Mapped[bytes]
    updated_at: Mapped[datetime]
    updated_by: Mapped[str]


SCHEMA = Schema(Base.metadata, Path(__file__).parent / "migrations")
