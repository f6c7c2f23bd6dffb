"""Projects and their members."""

from collections.abc import Iterator

from moorage.api.accounts.v1 import projects_pb2 as pb
from moorage.api.accounts.v1.projects_pb2_grpc import ProjectServiceStub
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import InvalidArgument, Violation
from moorage.sdk.connection import Connection, new_id

ROLES = ("user", "manager", "admin")


class Projects:
    """`Client.projects`. A method that is given no project's name acts on the client's own."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = ProjectServiceStub(connection.channel)

    def list(self, *, show_archived: bool = False) -> Iterator[pb.Project]:
        request = pb.ListProjectsRequest(show_archived=show_archived)
        return self._connection.pages(self._stub.ListProjects, request, "projects")

    def get(self, name: str = "") -> pb.Project:
        request = pb.GetProjectRequest(project=name or self._project)
        return self._connection.call(lambda: self._stub.GetProject(request))

    def create(self, name: str, *, public: bool = False) -> pb.Project:
        request = pb.CreateProjectRequest(name=name, public=public, request_id=new_id())
        return self._connection.call(lambda: self._stub.CreateProject(request))

    def update(self, name: str = "", *, public: bool | None = None, archived: bool | None = None) -> pb.Project:
        """What is None stays as it is."""
        request = pb.UpdateProjectRequest(
            project=name or self._project, public=public, archived=archived, request_id=new_id()
        )
        return self._connection.call(lambda: self._stub.UpdateProject(request))

    def join(self, name: str = "") -> pb.Project:
        request = pb.JoinProjectRequest(project=name or self._project, request_id=new_id())
        return self._connection.call(lambda: self._stub.JoinProject(request))

    def leave(self, name: str = "") -> None:
        request = pb.LeaveProjectRequest(project=name or self._project, request_id=new_id())
        self._connection.call(lambda: self._stub.LeaveProject(request))

    def members(self) -> Iterator[pb.Member]:
        request = pb.ListProjectMembersRequest(project=self._project)
        return self._connection.pages(self._stub.ListProjectMembers, request, "members")

    def add_members(self, *users: str, role: str = "") -> pb.AddMembersResponse:
        """By name or e-mail address. Without a role, newcomers become users and members keep theirs."""
        request = pb.AddMembersRequest(project=self._project, users=users, role=_role(role), request_id=new_id())
        return self._connection.call(lambda: self._stub.AddMembers(request))

    def remove_members(self, *users: str) -> None:
        request = pb.RemoveMembersRequest(project=self._project, users=users, request_id=new_id())
        self._connection.call(lambda: self._stub.RemoveMembers(request))

    def create_service_account(self, name: str, *, role: str = "") -> pb.Member:
        """`Client.accounts.create_token` then makes its tokens."""
        request = pb.CreateServiceAccountRequest(
            project=self._project, name=name, role=_role(role), request_id=new_id()
        )
        return self._connection.call(lambda: self._stub.CreateServiceAccount(request))


def _role(name: str) -> Role.Enum.ValueType:
    if name and name not in ROLES:
        raise InvalidArgument.of(Violation("role", f"must be one of {', '.join(ROLES)}"))
    return Role.Enum.Value(name or "unspecified")
