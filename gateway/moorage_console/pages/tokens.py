"""The visitor's tokens, or with `user` those of a service account or another person."""

from datetime import timedelta

from aiohttp import web

from moorage.api.accounts.v1 import accounts_pb2 as pb
from moorage.errors import InvalidArgument
from moorage.wire.times import duration
from moorage_console.visit import Visit, page

LIFETIMES = {
    "30 days": timedelta(days=30),
    "1 day": timedelta(days=1),
    "90 days": timedelta(days=90),
    "1 year": timedelta(days=365),
    "Until revoked": None,
}


async def tokens(visit: Visit, made: pb.CreateTokenResponse | None = None) -> web.Response:
    request = pb.ListTokensRequest(user=visit.text("user"), page_token=visit.text("page"))
    found = await visit.api.accounts.ListTokens(request)
    return await visit.show("tokens.html", found=found, made=made, lifetimes=LIFETIMES)


async def create(visit: Visit) -> web.Response:
    """Its value is in this one reply, and in no address."""
    if visit.field("lasts") not in LIFETIMES:
        raise InvalidArgument(f"`lasts` must be one of {', '.join(LIFETIMES)}.")
    lasts = LIFETIMES[visit.field("lasts")]
    request = pb.CreateTokenRequest(
        name=visit.field("name"), user=visit.text("user"), ttl=duration(lasts) if lasts else None
    )
    return await tokens(visit, await visit.api.accounts.CreateToken(request))


async def revoke(visit: Visit) -> None:
    await visit.api.accounts.RevokeToken(pb.RevokeTokenRequest(id=visit.field("id")))


routes = page("tokens", tokens, create=create, revoke=revoke)
