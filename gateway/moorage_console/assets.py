"""Styles, scripts and icons. Their address changes when any of them does, so a browser may keep them for good."""

import hashlib
from importlib.resources import files

from aiohttp import web

from moorage.wire.console import ROOT

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    each.name: each.read_bytes()
    for each in (files(__package__) / "static").iterdir()
    if each.name.rpartition(".")[2] in _TYPES
}
_VERSION = hashlib.sha256(repr(sorted(_FILES.items())).encode()).hexdigest()[:12]
STATIC = f"{ROOT}/static/{_VERSION}"


async def _asset(request: web.Request) -> web.Response:
    """During an upgrade, a page may come from a replica of another version."""
    if (name := request.match_info["name"]) not in _FILES:
        raise web.HTTPNotFound
    response = web.Response(body=_FILES[name], content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8")
    if request.match_info["version"] == _VERSION:
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
    return response


routes = [web.get(f"{ROOT}/static/{{version}}/{{name}}", _asset)]
