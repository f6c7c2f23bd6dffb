"""Swaps a ticket, or a pasted token, for a session."""

from datetime import UTC, datetime

import grpc
from aiohttp import web

from moorage.api.accounts.v1.accounts_pb2 import CreateTicketRequest, RedeemTicketRequest, SignOutRequest
from moorage.api.accounts.v1.accounts_pb2_grpc import AccountServiceStub
from moorage.errors import InvalidArgument, MoorageError, Unauthenticated
from moorage.wire.channels import CALL_TIMEOUT
from moorage.wire.console import ROOT, SIGN_IN
from moorage.wire.times import as_datetime
from moorage_console import guards
from moorage_console.api import Api
from moorage_console.visit import CHANNEL, POLICY, Visit, explained, form_of, rendered, route, see_other, status_of


async def show(request: web.Request) -> web.Response:
    return _form(request, 200, request.query.get("next", ""))


def ask_again(request: web.Request, error: Unauthenticated) -> web.Response:
    """In place of the page that was asked for."""
    problems = {guards.MISSING: "", guards.AMBIGUOUS: error.message}
    response = _form(request, 401, request.raw_path, problems.get(error.reason, "Your session has ended."))
    if error.reason == guards.AMBIGUOUS:
        guards.forget_sessions(request, response)
    return response


def _form(request: web.Request, code: int, target: str, problem: str = "") -> web.Response:
    # A ticket in another page's link must not sign a visitor in as someone else, unasked.
    at_once = request.method == "GET" and request.headers.get("Sec-Fetch-Site") == "none"
    return rendered("sign_in.html", code, next=guards.own_path(target), problem=problem, at_once=at_once)


async def sign_in(request: web.Request) -> web.Response:
    form, channel = await form_of(request), request.app[CHANNEL]
    try:
        code = form.get("ticket") or await _ticket_for(channel, form.get("token", ""))
        session = await AccountServiceStub(channel).RedeemTicket(RedeemTicketRequest(code=code), timeout=CALL_TIMEOUT)
    except (MoorageError, grpc.RpcError) as failure:
        error = explained(failure)
        return _form(request, status_of(error), form.get("next", ""), error.message)
    response = see_other(guards.own_path(form.get("next", "")))
    lasts = as_datetime(session.token.expire_time) - datetime.now(UTC)
    is_secure = bool(request.app[POLICY].tls) or request.headers["Origin"].startswith("https:")
    guards.keep_session(response, session.value, int(lasts.total_seconds()) + 1, secure=is_secure)
    return response


async def _ticket_for(channel: grpc.aio.Channel, pasted: str) -> str:
    if not guards.TOKEN.fullmatch(token := pasted.strip("\ufeff \t\r\n").removeprefix("Bearer ")):
        raise InvalidArgument("That is not a token. `moorage token` prints yours.")
    return str((await Api(channel, token).accounts.CreateTicket(CreateTicketRequest())).code)


async def sign_out(visit: Visit) -> web.Response:
    await visit.api.accounts.SignOut(SignOutRequest())
    response = see_other(SIGN_IN)
    guards.forget_sessions(visit.request, response)
    return response


async def _to_root(request: web.Request) -> web.Response:
    return see_other(f"{ROOT}/")


routes = [
    web.get("/", _to_root),
    web.get(ROOT, _to_root),
    web.get(SIGN_IN, show),
    web.post(SIGN_IN, sign_in),
    route("POST", "/sign-out", sign_out),
]
