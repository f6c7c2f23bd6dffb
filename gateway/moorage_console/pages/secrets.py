"""A project's secrets. No page ever holds a value, not even that of a form which was refused."""

from typing import Any

from aiohttp import web

from moorage.api.accounts.v1 import secrets_pb2 as pb
from moorage.api.accounts.v1.secrets_pb2_grpc import SecretServiceStub
from moorage_console.visit import Visit, page


async def secrets(visit: Visit) -> web.Response:
    request = pb.ListSecretsRequest(project=visit.project, page_token=visit.text("page"))
    return await visit.show("secrets.html", found=await _stub(visit).ListSecrets(request))


async def put(visit: Visit) -> None:
    value = visit.lines("value").removesuffix("\n")  # as on the command line: nobody could see it afterwards
    request = pb.SetSecretRequest(project=visit.project, name=visit.field("name"), value=value)
    await _stub(visit).SetSecret(request)


async def delete(visit: Visit) -> None:
    await _stub(visit).DeleteSecret(pb.DeleteSecretRequest(project=visit.project, name=visit.field("name")))


def _stub(visit: Visit) -> Any:
    return SecretServiceStub(visit.api.channel)


routes = page("secrets", secrets, set=put, delete=delete)
