"""One request of a signed-in user: what it asks, and the page that answers it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import grpc
from aiohttp import web

from moorage.api.accounts.v1.accounts_pb2 import GetCurrentUserRequest
from moorage.api.accounts.v1.projects_pb2 import ListProjectsRequest
from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import InvalidArgument, MoorageError, Unauthenticated, Unavailable
from moorage.wire.console import ROOT
from moorage.wire.status import from_rpc_error
from moorage_console import guards
from moorage_console.api import Api, every
from moorage_console.policy import Policy
from moorage_console.rendering import path_in, templates

POLICY = web.AppKey("policy", Policy)
CHANNEL = web.AppKey("channel", grpc.aio.Channel)
LIVE_HEADER = "X-Live"
MAX_FIELDS = 50
MAX_NUMBER = (1 << 31) - 1
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}

Page = Callable[["Visit"], Awaitable[web.StreamResponse]]
Action = Callable[["Visit"], Awaitable[web.StreamResponse | None]]


class Visit:
    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.token = guards.session_of(request)
        self.api = Api(request.app[CHANNEL], self.token)
        self.project = request.match_info.get("project", "")
        self.name = request.match_info.get("name", "")
        self.form: Mapping[str, str] = {}
        self.failure: MoorageError | None = None
        """Why the form was refused."""
        self._frame: dict[str, Any] = {}

    def text(self, key: str) -> str:
        return self.request.query.get(key, "").strip()

    def choice(self, key: str, choices: Collection[str], default: str = "") -> str:
        if (value := self.text(key) or default) not in (default, *choices):
            raise InvalidArgument(f"`{key}` must be one of {', '.join(choices)}.")
        return value

    def number(self, key: str, most: int = MAX_NUMBER) -> int:
        text = self.text(key) or "0"
        if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= most):
            raise InvalidArgument(f"`{key}` must be a whole number up to {most:,}.")
        return int(text)

    def field(self, key: str) -> str:
        return self.form.get(key, "").strip()

    def lines(self, key: str) -> str:
        """A field as it was typed. A browser sends every line with CRLF."""
        return self.form.get(key, "").replace("\r\n", "\n")

    def link(self, **changes: object) -> str:
        """This page with another query, from its first row unless `page` says otherwise."""
        query = {**self.request.query, "page": "", **changes}
        return str(self.request.rel_url.with_query({key: str(value) for key, value in query.items() if value}))

    async def frame(self) -> dict[str, Any]:
        """What the menu shows."""
        if not self._frame:
            user, projects = await asyncio.gather(
                self.api.accounts.GetCurrentUser(GetCurrentUserRequest()),
                every(self.api.projects.ListProjects, ListProjectsRequest(), "projects"),
            )
            role = next((each.role for each in projects if each.name == self.project), Role.unspecified)
            self._frame = {"user": user, "projects": projects, "role": role}
        return self._frame

    async def show(self, template: str, /, *, code: int = 200, **values: Any) -> web.Response:
        """A page that refreshes itself gets no menu."""
        frame = {"layout": "bare.html"} if LIVE_HEADER in self.request.headers else await self.frame()
        values = {"layout": "framed.html", "visit": self, "url": partial(path_in, self.project), **frame, **values}
        return rendered(template, status_of(self.failure) if self.failure else code, **values)


def page(path: str, show: Page, **actions: Action) -> list[web.RouteDef]:
    """A page, and the actions that its forms name. One that is refused shows the page again, with why."""

    async def act(visit: Visit) -> web.StreamResponse:
        visit.form = await form_of(visit.request)
        if (action := actions.get(visit.field("action"))) is None:
            raise InvalidArgument(f"`action` must be one of {', '.join(actions)}.")
        try:
            return await action(visit) or see_other(visit.request.path_qs)
        except (MoorageError, grpc.RpcError) as failure:
            visit.failure = explained(failure)
            if isinstance(visit.failure, Unauthenticated):
                raise
        return await show(visit)

    return [route("GET", path, show), *[route("POST", path, act)] * bool(actions)]


def route(method: str, path: str, answer: Page) -> web.RouteDef:
    """`path` is under a project, unless it starts with a slash."""

    async def handle(request: web.Request) -> web.StreamResponse:
        if not (request.path + "".join(request.query.values())).isprintable():
            raise InvalidArgument("That address has characters that no name has.")
        return await answer(Visit(request))

    return web.route(method, ROOT + (path if path.startswith("/") else f"/projects/{{project}}/{path}"), handle)


async def form_of(request: web.Request) -> dict[str, str]:
    """Not aiohttp's reader, which would also take files and write them to disk."""
    try:
        return dict(parse_qsl((await request.read()).decode(), errors="strict", max_num_fields=MAX_FIELDS))
    except ValueError:
        raise InvalidArgument("That form cannot be read.") from None


def rendered(template: str, code: int, /, **values: Any) -> web.Response:
    return web.Response(text=templates.get_template(template).render(values), status=code, content_type="text/html")


def see_other(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


def explained(failure: MoorageError | grpc.RpcError) -> MoorageError:
    if isinstance(failure, MoorageError):
        return failure
    error = from_rpc_error(failure)
    if isinstance(error, Unavailable) and error.reason == error.code:
        return Unavailable(f"A part of the server does not answer. Jobs go on without it. ({error.message})")
    return error


def status_of(error: MoorageError) -> int:
    return _STATUSES.get(error.code, 500)


async def error_page(request: web.Request, code: int, message: str) -> web.Response:
    """With the menu, if that can be had."""
    with suppress(MoorageError, grpc.RpcError):
        visit = Visit(request)
        if visit.project and (await visit.frame())["role"]:
            return await visit.show("error.html", code=code, status=code, message=message)
    return rendered("error.html", code, layout="plain.html", status=code, message=message)
