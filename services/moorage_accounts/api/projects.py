from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import projects_pb2 as pb
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import FailedPrecondition, InvalidArgument, PermissionDenied, Violation
from moorage.wire.account_rules import FIRST_PROJECT
from moorage_accounts import projects, users
from moorage_accounts.api.changes import change
from moorage_accounts.policy import Policy
from moorage_accounts.tables import Member, Project, User
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis

MAX_NAMED = 1000


class ProjectApi:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._chassis = chassis
        self._policy = policy

    async def list_projects(self, request: pb.ListProjectsRequest, caller: Caller) -> pb.ListProjectsResponse:
        def read(session: Session) -> pb.ListProjectsResponse:
            query = projects.seen_by(caller, archived=request.show_archived)
            rows, token = read_page(session, query, Project.name, request)
            messages = (projects.message_of(row, caller) for row in rows)
            return pb.ListProjectsResponse(projects=messages, next_page_token=token)

        return await self._chassis.db.read(read)

    async def get_project(self, request: pb.GetProjectRequest, caller: Caller) -> pb.Project:
        return await self._chassis.db.read(lambda session: _project(session, request.project, caller))

    async def create_project(self, request: pb.CreateProjectRequest, caller: Caller) -> pb.Project:
        def create(tx: Transaction) -> str:
            return projects.add(tx, request.name, _person(tx.session, caller), public=request.public).name

        if not self._policy.users_create_projects:
            caller.check_admin("make projects on this server")
        return await self._change_project(request, caller, create)

    async def update_project(self, request: pb.UpdateProjectRequest, caller: Caller) -> pb.Project:
        def update(tx: Transaction) -> str:
            projects.update(tx, tx.session.get_one(Project, request.project), request)
            return request.project

        if request.HasField("archived"):
            caller.check_admin("archive a project")
        if request.archived and request.project == FIRST_PROJECT:
            raise FailedPrecondition(f"`{FIRST_PROJECT}` holds the server's own machine, and cannot be archived.")
        return await self._change_project(request, caller, update)

    async def join_project(self, request: pb.JoinProjectRequest, caller: Caller) -> pb.Project:
        def join(tx: Transaction) -> str:
            seen = projects.seen_by(caller, archived=False).where(Project.name == request.project)
            if (project := tx.session.scalar(seen)) is None:
                raise PermissionDenied(f"There is no public project `{request.project[:60]}`.")
            projects.admit(tx, project, [_person(tx.session, caller)], Role.unspecified)
            return project.name

        return await self._change_project(request, caller, join)

    async def leave_project(self, request: pb.LeaveProjectRequest, caller: Caller) -> Empty:
        def leave(tx: Transaction) -> str:
            project = tx.session.get_one(Project, request.project)
            projects.expel(tx, project, [_person(tx.session, caller)])
            if caller.is_project_admin:
                projects.check_has_admin(project, caller)
            return project.name

        return await change(self._chassis, request, caller, leave, lambda *_: Empty())

    async def list_project_members(
        self, request: pb.ListProjectMembersRequest, caller: Caller
    ) -> pb.ListProjectMembersResponse:
        def read(session: Session) -> pb.ListProjectMembersResponse:
            query = select(User).join(Member).where(Member.project == request.project)
            rows, token = read_page(session, query, User.handle, request)
            members = _members(session, request.project, rows)
            return pb.ListProjectMembersResponse(members=members, next_page_token=token)

        return await self._chassis.db.read(read)

    async def add_members(self, request: pb.AddMembersRequest, caller: Caller) -> pb.AddMembersResponse:
        def admit(tx: Transaction, project: Project, people: Sequence[User]) -> None:
            projects.admit(tx, project, people, request.role)

        def answer(tx: Transaction, name: str) -> pb.AddMembersResponse:
            people = projects.find_all(tx.session, request.users)
            return pb.AddMembersResponse(members=_members(tx.session, name, people))

        _check_role(request.role)
        return await change(self._chassis, request, caller, _on_members(request, caller, admit, request.role), answer)

    async def remove_members(self, request: pb.RemoveMembersRequest, caller: Caller) -> Empty:
        remove = _on_members(request, caller, projects.expel, Role.unspecified)
        return await change(self._chassis, request, caller, remove, lambda *_: Empty())

    async def create_service_account(self, request: pb.CreateServiceAccountRequest, caller: Caller) -> pb.Member:
        def create(tx: Transaction) -> str:
            _person(tx.session, caller)
            account = users.add(tx, request.name, project=request.project)
            projects.admit(tx, tx.session.get_one(Project, request.project), [account], request.role)
            return account.id

        def answer(tx: Transaction, user_id: str) -> pb.Member:
            return _members(tx.session, request.project, [tx.session.get_one(User, user_id)])[0]

        _check_role(request.role)
        return await change(self._chassis, request, caller, create, answer)

    async def _change_project(self, request: Any, caller: Caller, act: Callable[[Transaction], str]) -> pb.Project:
        return await change(self._chassis, request, caller, act, lambda tx, name: _project(tx.session, name, caller))


def _on_members(
    request: pb.AddMembersRequest | pb.RemoveMembersRequest,
    caller: Caller,
    deed: Callable[[Transaction, Project, Sequence[User]], None],
    role: Role.Enum.ValueType,
) -> Callable[[Transaction], str]:
    if not 0 < len(request.users) <= MAX_NAMED:
        raise InvalidArgument.of(Violation("users", f"must name 1 to {MAX_NAMED:,} users"))

    def act(tx: Transaction) -> str:
        project, people = tx.session.get_one(Project, request.project), projects.find_all(tx.session, request.users)
        projects.check_rank(caller, project, people, role)
        deed(tx, project, people)
        if caller.is_project_admin:
            projects.check_has_admin(project, caller)
        return project.name

    return act


def _project(session: Session, name: str, caller: Caller) -> pb.Project:
    return projects.message_of(session.get_one(Project, name), caller)


def _members(session: Session, project: str, people: Sequence[User]) -> list[pb.Member]:
    named = Member.user_id.in_([user.id for user in people])
    roles = {
        each.user_id: each.role for each in session.scalars(select(Member).where(Member.project == project, named))
    }
    return [projects.member_message(user, roles.get(user.id, Role.unspecified)) for user in people]


def _person(session: Session, caller: Caller) -> User:
    if (user := session.get_one(User, caller.id)).project:
        raise PermissionDenied("A service account cannot make, join or leave projects, or make other accounts.")
    return user


def _check_role(role: int) -> None:
    if role not in Role.Enum.values():
        raise InvalidArgument.of(Violation("role", "must be `user`, `manager` or `admin`"))
