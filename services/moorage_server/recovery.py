"""`moorage recover`: whoever holds the server's keys can always become its first admin."""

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
from moorage.wire.channels import CHANNEL_OPTIONS, with_token
from moorage.wire.status import from_rpc_error
from moorage_server.layout import Layout, socket_of


@click.command()
@click.option("--accounts", metavar="HOST:PORT", default="", help="Where `moorage serve accounts` listens.")
def recover(accounts: str) -> None:
    """Get back in as `admin`, and print that token. Run it on the server's machine."""
    layout = Layout(home())
    try:
        key = (layout.keys / "service.key").read_text().strip()
    except FileNotFoundError:
        raise FailedPrecondition(f"{layout.home} is no server's home. Run this where the server runs.") from None
    # A socket's whole path may be too long to dial.
    with chdir(layout.home if accounts else layout.run):
        target = accounts or f"unix:{socket_of('accounts')}"
        try:
            with grpc.insecure_channel(target, CHANNEL_OPTIONS) as channel:
                stub = AccountsInternalServiceStub(with_token(channel, key))
                token = stub.IssueAdminToken(IssueAdminTokenRequest()).value
        except grpc.RpcError as failure:
            if isinstance(error := from_rpc_error(failure), Unavailable) and not accounts:
                raise Unavailable("The server is not running. `moorage up` starts it, and lets you in again.") from None
            raise error from None
    with suppress(OSError, ValueError, TypeError):  # `moorage serve` writes none
        replace(Profile.read(layout.home), token=token).save(layout.home)
    say("This token speaks for `admin`, and the command line here uses it:")
    click.echo(token)
