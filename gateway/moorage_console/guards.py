"""What keeps other pages out.

Users' services have the console's host name and another port. To a browser they are the same site, so SameSite does
not stop their requests, and their scripts can set cookies for the console.
"""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

from moorage.errors import PermissionDenied, Unauthenticated
from moorage.wire.console import COOKIE, ROOT

AMBIGUOUS = "COOKIE_AMBIGUOUS"
MISSING = "COOKIE_MISSING"
TOKEN = re.compile(r"[\w.-]{1,4000}", re.ASCII)
MAX_PATH_DEPTH = 8

_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with `no-referrer`, a form's Origin would be `null`
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_OWN_PATH = re.compile(rf"{ROOT}/projects(/[\w-][\w.-]*)*(\?[!-~]*)?", re.ASCII)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


@web.middleware
async def own_pages_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any page may link here. Only the console's own may write, or fetch."""
    is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if request.method in ("GET", "HEAD"):
        is_allowed = not is_foreign or request.headers.get("Sec-Fetch-Dest") == "document"
    else:
        origins = [f"{scheme}://{request.host}".lower() for scheme in ("http", "https")]
        is_allowed = not is_foreign and request.headers.get("Origin", "").lower() in origins
    if not is_allowed:
        raise PermissionDenied("That request did not come from the console's own pages, so nothing was done.")
    return await handler(request)


def session_of(request: web.Request) -> str:
    """aiohttp would keep one of two cookies with the same name, and say nothing."""
    pairs = (pair.partition("=") for header in request.headers.getall("Cookie", ()) for pair in header.split(";"))
    values = [value.strip() for name, _, value in pairs if name.strip() == COOKIE]
    if len(values) > 1:
        message = "Another page on this host has set the console's cookie. If this comes back, clear its cookies."
        raise Unauthenticated(message, reason=AMBIGUOUS)
    if not (values and TOKEN.fullmatch(values[0])):
        raise Unauthenticated("Sign in first.", reason=MISSING)
    return values[0]


def keep_session(response: web.StreamResponse, token: str, seconds: int, *, secure: bool) -> None:
    """No service is under its path, so a browser has no cause to send it to one."""
    response.set_cookie(COOKIE, token, path=ROOT, max_age=seconds, httponly=True, samesite="Lax", secure=secure or None)


def forget_sessions(request: web.Request, response: web.StreamResponse) -> None:
    """At every path from which a cookie could have come with this request."""
    steps = re.split(r"[^\w%./-]", request.raw_path, maxsplit=1, flags=re.ASCII)[0].split("/")[:MAX_PATH_DEPTH]
    folders = ("/".join(steps[:count]) for count in range(1, len(steps) + 1))
    for path in sorted({ROOT, *(folder + end for folder in folders for end in ("", "/"))} - {""}):
        response.headers.add("Set-Cookie", f"{COOKIE}=; Max-Age=0; Path={path}; HttpOnly")


def own_path(target: str) -> str:
    """Where a visitor may be sent after signing in."""
    return target if _OWN_PATH.fullmatch(target) else f"{ROOT}/"
