"""The visitor's projects, and those that they may join."""

from aiohttp import web

from moorage.api.accounts.v1.projects_pb2 import CreateProjectRequest, JoinProjectRequest
from moorage.wire.account_rules import FIRST_PROJECT
from moorage.wire.console import ROOT
from moorage_console.rendering import path_in
from moorage_console.visit import Visit, page, route, see_other


async def home(visit: Visit) -> web.Response:
    own = [each.name for each in (await visit.frame())["projects"] if each.role]
    if not own:
        return see_other(f"{ROOT}/projects")
    return see_other(path_in(FIRST_PROJECT if FIRST_PROJECT in own else own[0], "runs"))


async def enter(visit: Visit) -> web.Response:
    return see_other(path_in(visit.project, "runs"))


async def projects(visit: Visit) -> web.Response:
    return await visit.show("projects.html")


async def join(visit: Visit) -> None:
    await visit.api.projects.JoinProject(JoinProjectRequest(project=visit.field("project")))


async def create(visit: Visit) -> None:
    request = CreateProjectRequest(name=visit.field("name"), public=bool(visit.field("public")))
    await visit.api.projects.CreateProject(request)


routes = [
    route("GET", "/", home),
    route("GET", "/projects/{project}", enter),
    *page("/projects", projects, join=join, create=create),
]
