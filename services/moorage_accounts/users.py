"""People and service accounts."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import users_pb2 as pb
from moorage.errors import AlreadyExists, FailedPrecondition, NotFound
from moorage.wire.account_rules import check_name
from moorage.wire.times import timestamp
from moorage_accounts import topics
from moorage_accounts.tables import Member, Project, Token, User
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction

FIRST_ADMIN = "admin"
LIVE = select(User).where(User.handle.is_not(None))


def look_up(session: Session, name_or_email: str) -> User | None:
    column = User.email if "@" in name_or_email else User.handle
    return session.scalar(select(User).where(column == name_or_email.strip().lower()))


def find(session: Session, name_or_email: str) -> User:
    if user := look_up(session, name_or_email):
        return user
    raise NotFound(f"There is no user `{name_or_email[:100]}`.", reason="USER_NOT_FOUND")


def add(tx: Transaction, name: str, *, email: str = "", admin: bool = False, project: str = "") -> User:
    check_name("user", name)
    name = f"{name}.{project}" if project else name
    if rival := look_up(tx.session, name):
        raise AlreadyExists(f"There is a user `{rival.name}` already.")
    user = User(id=tx.world.new_id(), name=name, handle=name.lower(), admin=admin, project=project, created_at=tx.now)
    _set_email(tx.session, user, email)
    user.revision = tx.revision
    tx.session.add(user)
    _publish(tx, user, "Created, as a global admin" if admin else "Created")
    return user


def update(tx: Transaction, user: User, change: pb.UpdateUserRequest) -> None:
    if user.project and (change.admin or change.email):
        raise FailedPrecondition("A service account has no e-mail address, and cannot be a global admin.")
    if change.suspended or (change.HasField("admin") and not change.admin):
        _spare_first_admin(user)
    if change.HasField("email") and change.email.strip().lower() != (user.email or ""):
        _set_email(tx.session, user, change.email)
        _publish(tx, user, "E-mail address changed")
    if change.HasField("admin") and change.admin != user.admin:
        user.admin = change.admin
        _publish(tx, user, "Made a global admin" if user.admin else "No longer a global admin")
    if change.HasField("suspended") and change.suspended != user.suspended:
        user.suspended = change.suspended
        _publish(tx, user, "Suspended" if user.suspended else "Resumed")


def remove(tx: Transaction, user: User) -> None:
    _spare_first_admin(user)
    _publish(tx, user, "Deleted")
    user.handle, user.email, user.admin, user.suspended = None, None, False, True
    tx.session.execute(delete(Member).where(Member.user_id == user.id))
    tx.session.execute(delete(Token).where(Token.subject == user.id))


def message_of(user: User) -> pb.User:
    return pb.User(
        id=user.id,
        name=user.name if user.handle else "",
        admin=user.admin,
        email=user.email or "",
        suspended=user.suspended,
        project=user.project,
        create_time=timestamp(user.created_at),
    )


def _set_email(session: Session, user: User, given: str) -> None:
    if email := given.strip().lower():
        check_name("email", email, "email")
        if rival := look_up(session, email):
            raise AlreadyExists(f"The user `{rival.name}` has that e-mail address already.")
    user.email = email or None


def _spare_first_admin(user: User) -> None:
    if user.handle == FIRST_ADMIN:
        raise FailedPrecondition(f"The user `{FIRST_ADMIN}` is the way back in, and stays an active global admin.")


def _publish(tx: Transaction, user: User, message: str) -> None:
    """Rosters leave out those who are suspended, so they change with the user."""
    user.revision = tx.revision
    for project in tx.session.scalars(select(Project).where(Project.members.any(user_id=user.id))):
        project.revision = tx.revision
    journal.note(tx, journal.Thing(user.project, "user", user.id, user.name), message)
    tx.wake(topics.ACCESS)
