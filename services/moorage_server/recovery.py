"""`moorage recover`: whoever holds the server's keys can always become its first admin."""

import asyncio
from contextlib import chdir, suppress
from dataclasses import replace

import click
import grpc

from moorage.api.accounts.v1.internal_pb2 import IssueAdminTokenRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.cli.output import say
from moorage.errors import FailedPrecondition, Unavailable
from moorage.home import home
from moorage.sdk.profile import Profile
from moorage.wire.channels import with_token
from moorage.wire.status import from_rpc_error
from moorage_chassis.rpc import peers
from moorage_server import wiring
from moorage_server.commands import config_option
from moorage_server.layout import Layout
from moorage_server.network import SOCKETS
from moorage_server.serve_command import check_address
from moorage_server.settings import read_settings


@click.command()
@click.option("--accounts", metavar="HOST:PORT", default="", help="Where `moorage serve accounts` listens.")
@config_option
def recover(accounts: str, config: str | None) -> None:
    """Get back in as `admin`, and print that token. Run it on the server's machine."""
    layout = Layout(home())
    try:
        key = (layout.keys / "service.key").read_text().strip()
    except FileNotFoundError:
        raise FailedPrecondition(f"{layout.home} is no server's home. Run this where the server runs.") from None
    identity = None
    if accounts:
        check_address(accounts, "--accounts")
        layout.create()
        identity = wiring.identity(layout, read_settings(layout, {"config": config}))
    # A socket's whole path may be too long to dial.
    with chdir(layout.home if accounts else layout.run):
        try:
            token = asyncio.run(_issue(accounts or SOCKETS["accounts"], key, identity))
        except grpc.RpcError as failure:
            if isinstance(error := from_rpc_error(failure), Unavailable) and not accounts:
                raise Unavailable("The server is not running. `moorage up` starts it, and lets you in again.") from None
            raise error from None
    with suppress(OSError, ValueError, TypeError):  # `moorage serve` writes none
        replace(Profile.read(layout.home), token=token).save(layout.home)
    say("This token speaks for `admin`, and the command line here uses it:")
    click.echo(token)


async def _issue(address: str, key: str, identity: peers.Identity | None) -> str:
    async with peers.dial(address, identity) as channel:
        issued = await AccountsInternalServiceStub(with_token(channel, key)).IssueAdminToken(IssueAdminTokenRequest())
    return str(issued.value)
