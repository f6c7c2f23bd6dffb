"""A project's people and service accounts. The server judges each change; the page only hides what it would refuse."""

from aiohttp import web

from moorage.api.accounts.v1 import projects_pb2 as pb
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import InvalidArgument
from moorage_console.visit import Visit, page

ROLES = {name: number for name, number in Role.Enum.items() if number}


async def members(visit: Visit) -> web.Response:
    request = pb.ListProjectMembersRequest(project=visit.project, page_token=visit.text("page"))
    return await visit.show("members.html", found=await visit.api.projects.ListProjectMembers(request), roles=ROLES)


async def add(visit: Visit) -> None:
    users = visit.field("users").replace(",", " ").split()
    await visit.api.projects.AddMembers(pb.AddMembersRequest(project=visit.project, users=users, role=_role(visit)))


async def remove(visit: Visit) -> None:
    await visit.api.projects.RemoveMembers(pb.RemoveMembersRequest(project=visit.project, users=[visit.field("user")]))


async def create_account(visit: Visit) -> None:
    request = pb.CreateServiceAccountRequest(project=visit.project, name=visit.field("name"), role=_role(visit))
    await visit.api.projects.CreateServiceAccount(request)


def _role(visit: Visit) -> Role.Enum.ValueType:
    if visit.field("role") not in ROLES:
        raise InvalidArgument(f"`role` must be one of {', '.join(ROLES)}.")
    return ROLES[visit.field("role")]


routes = page("members", members, add=add, remove=remove, create_account=create_account)
