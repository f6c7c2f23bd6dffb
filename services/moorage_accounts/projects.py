"""Projects and their members."""

from collections.abc import Sequence

from sqlalchemy import Select, func, or_, select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import projects_pb2 as pb
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import AlreadyExists, FailedPrecondition, NotFound, PermissionDenied, ResourceExhausted
from moorage.wire.account_rules import check_name
from moorage.wire.times import timestamp
from moorage_accounts import topics, users
from moorage_accounts.tables import Member, Project, User
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.rpc.access import Caller

MAX_FOUNDED = 100
MAX_MEMBERS = 10_000
NAMED_IN_AN_ERROR = 10


def seen_by(caller: Caller, *, archived: bool) -> Select[Project]:
    if caller.admin:
        return select(Project) if archived else select(Project).where(~Project.archived)
    return select(Project).where(~Project.archived, or_(Project.public, Project.members.any(user_id=caller.id)))


def add(tx: Transaction, name: str, founder: User, *, public: bool = False) -> Project:
    check_name("project", name)
    if tx.session.get(Project, name):
        raise AlreadyExists(f"There is a project `{name}` already.")
    founded = tx.session.scalar(select(func.count()).where(Project.founder_id == founder.id)) or 0
    if founded >= MAX_FOUNDED and not founder.admin:
        raise ResourceExhausted(f"A user may make at most {MAX_FOUNDED} projects. A global admin can make more.")
    project = Project(name=name, public=public, founder_id=founder.id, created_at=tx.now, revision=tx.revision)
    project.founded_by_admin, project.members = founder.admin, [Member(user=founder, role=Role.admin)]
    tx.session.add(project)
    _publish(tx, project, "Created")
    return project


def update(tx: Transaction, project: Project, change: pb.UpdateProjectRequest) -> None:
    if change.HasField("public") and change.public != project.public:
        project.public = change.public
        _publish(tx, project, "Made public" if project.public else "Made private")
    if change.HasField("archived") and change.archived != project.archived:
        project.archived = change.archived
        _publish(tx, project, "Archived" if project.archived else "Restored")


def admit(tx: Transaction, project: Project, people: Sequence[User], role: Role.Enum.ValueType) -> None:
    """Without a role, newcomers become users and members keep theirs."""
    members = {member.user.id: member for member in project.members}
    for user in people:
        if user.project not in ("", project.name):
            raise FailedPrecondition(f"`{user.name}` is a service account of another project.")
        if (member := members.get(user.id)) is None:
            project.members.append(member := Member(user=user, role=role or Role.user))
            _publish(tx, project, f"Added, as {Role.Enum.Name(member.role)}", user)
        elif role and role != member.role:
            member.role = role
            _publish(tx, project, f"Made {Role.Enum.Name(role)}", user)
    if len(project.members) > MAX_MEMBERS:
        raise ResourceExhausted(f"A project may have at most {MAX_MEMBERS:,} members.")


def expel(tx: Transaction, project: Project, people: Sequence[User]) -> None:
    members = {member.user.id: member for member in project.members}
    if strangers := [user.name for user in people if user.id not in members]:
        raise NotFound(f"`{project.name}` has no member {_listed(strangers)}. Nothing was changed.")
    for user in people:
        project.members.remove(members[user.id])
        _publish(tx, project, "Removed", user)
        if user.project:
            users.remove(tx, user)


def find_all(session: Session, names: Sequence[str]) -> list[User]:
    found = {name: users.look_up(session, name) for name in names}
    if unknown := [name for name, user in found.items() if user is None]:
        advice = "A global admin adds one with `moorage user create`"
        raise NotFound(f"There is no user {_listed(unknown)}. Nothing was changed. {advice}.", reason="USER_NOT_FOUND")
    return list(dict.fromkeys(filter(None, found.values())))


def check_rank(caller: Caller, project: Project, people: Sequence[User], role: Role.Enum.ValueType) -> None:
    """A manager must not become an admin, or be rid of one."""
    guarded = {member.user for member in project.members if member.role == Role.admin or member.user.project}
    if not caller.is_project_admin and (role == Role.admin or guarded.intersection(people)):
        raise PermissionDenied("Only a project's admins may make or change its admins and its service accounts.")


def check_has_admin(project: Project, caller: Caller) -> None:
    """A global admin can always appoint another."""
    if not (caller.admin or any(each.role == Role.admin and not each.user.project for each in project.members)):
        raise FailedPrecondition(f"That would leave `{project.name}` without an admin. Appoint another first.")


def role_of(project: Project, user_id: str) -> Role.Enum.ValueType:
    return next((member.role for member in project.members if member.user.id == user_id), Role.unspecified)


def message_of(project: Project, caller: Caller) -> pb.Project:
    return pb.Project(
        name=project.name,
        public=project.public,
        archived=project.archived,
        role=Role.admin if caller.admin else role_of(project, caller.id),
        member_count=len(project.members),
        create_time=timestamp(project.created_at),
    )


def member_message(user: User, role: Role.Enum.ValueType) -> pb.Member:
    return pb.Member(
        user=user.name, email=user.email or "", role=role, service_account=bool(user.project), suspended=user.suspended
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"`{name[:100]}`" for name in names[:NAMED_IN_AN_ERROR])
    return f"{shown} and {more} more" if (more := len(names) - NAMED_IN_AN_ERROR) > 0 else shown


def _publish(tx: Transaction, project: Project, message: str, member: User | None = None) -> None:
    project.revision = tx.revision
    subject = ("member", member.id, member.name) if member else ("project", project.name, project.name)
    journal.note(tx, journal.Thing(project.name, *subject), message)
    tx.wake(topics.ACCESS)
