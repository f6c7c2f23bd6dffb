"""`token` and its commands."""

from datetime import timedelta

import click

from moorage.api.accounts.v1.accounts_pb2 import CreateTokenResponse, ListTokensResponse, Token
from moorage.cli import describe, options
from moorage.cli.output import print_json, print_table, say
from moorage.errors import InvalidArgument, NotFound
from moorage.sdk.servers import find_profile

SHORT_ID = 8


def _life(ctx: click.Context, parameter: click.Parameter, text: str) -> timedelta | None:
    from moorage.config.quantities import parse_duration

    try:
        return None if text == "off" else timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError):
        raise click.BadParameter("must be a duration such as `30d`, or `off`.") from None


ttl = click.option(
    "--ttl",
    default="90d",
    metavar="DURATION",
    callback=_life,
    help="How long the token works, or `off`.  [default: 90d]",
)
_user = click.option("--user", default="", metavar="NAME", help="Another user, or a service account.")


@click.group(invoke_without_command=True)
@click.pass_context
def token(ctx: click.Context) -> None:
    """Print the current token, for curl and grpcurl. Its commands make and revoke tokens."""
    if ctx.invoked_subcommand is None:
        click.echo(find_profile(None, None, None, autostart=True, notify=say).token)


@token.command("list")
@_user
@options.as_json
def list_tokens(user: str, as_json: bool) -> None:
    """List the tokens and the console's sessions that still work."""
    tokens = sorted(options.connect(None).accounts.tokens(user), key=lambda each: each.create_time.ToNanoseconds())
    if as_json:
        print_json(ListTokensResponse(tokens=tokens))
    elif tokens:
        print_table(map(_row, tokens), ("ID", "NAME", "CREATED", "EXPIRES", ""))
    else:
        say(f"No tokens. `moorage token create NAME --user {user}` makes one.")


@token.command("create")
@click.argument("name")
@ttl
@_user
@options.as_json
def create_token(name: str, ttl: timedelta | None, user: str, as_json: bool) -> None:
    """Make a token and print it. NAME says what it is for."""
    made = options.connect(None).accounts.create_token(name, ttl=ttl, user=user)
    print_json(made) if as_json else hand_over(made)


@token.command("revoke")
@click.argument("which", metavar="NAME|ID")
@_user
@options.yes
def revoke_token(which: str, user: str, yes: bool) -> None:
    """Revoke a token for good. Its open streams and its sessions end."""
    accounts = options.connect(None).accounts
    found = [each for each in accounts.tokens(user) if which in (each.name, each.id, each.id[:SHORT_ID])]
    if not found:
        raise NotFound(f"{user or 'You'} {'has' if user else 'have'} no token `{which}`. See `moorage token list`.")
    if len(found) > 1:
        ids = ", ".join(each.id[:SHORT_ID] for each in found)
        raise InvalidArgument(f"{len(found)} tokens are named `{which}`. Give an id: {ids}.")
    if not yes:
        in_use = ", which this command line uses" * found[0].current
        options.confirm(f"Revoke the token {found[0].name!r} of {found[0].user}{in_use}?")
    accounts.revoke_token(found[0].id)
    say(f"Revoked the token `{found[0].name}`.")


def hand_over(made: CreateTokenResponse) -> None:
    until = f"until {_expiry(made.token)}" if made.token.HasField("expire_time") else "until it is revoked"
    say(f"This token speaks for {made.token.user} {until}, and is not shown again:")
    click.echo(made.value)


def _row(each: Token) -> list[str]:
    note = "in use here" if each.current else "session" * each.session
    return [each.id[:SHORT_ID], each.name, describe.local_time(each.create_time), _expiry(each), note]


def _expiry(each: Token) -> str:
    return describe.local_time(each.expire_time) if each.HasField("expire_time") else "never"
