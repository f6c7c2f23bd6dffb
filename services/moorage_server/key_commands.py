"""`moorage rotate-key`."""

from dataclasses import replace
from datetime import timedelta

import click

from moorage.cli import describe, options
from moorage.cli.output import say
from moorage.home import home
from moorage.sdk.profile import Profile
from moorage.sdk.servers import EMBEDDED, Servers
from moorage_server.layout import Layout


@click.group("rotate-key")
def rotate_key() -> None:
    """Replace the key that encrypts secrets, or the one that signs tokens."""


@rotate_key.command()
@click.option("--database", metavar="URL", help="For services that run with `moorage serve --database`.")
@options.yes
def encryption(database: str | None, yes: bool) -> None:
    """Encrypt all that is stored with a new key, and drop the old one.

    Run it on the server's machine. The server restarts, and jobs go on. If it is cut short, run it again.
    """
    from moorage_server.rotation import rotate_encryption_key

    if not yes:
        options.confirm("Earlier backups will need the old key file, and a running server restarts. Rotate the key?")
    rotate_encryption_key(Layout(home()), database, say)


def _grace(ctx: click.Context, parameter: click.Parameter, text: str | None) -> timedelta | None:
    from moorage.config.quantities import parse_duration

    try:
        return None if text is None else timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError):
        raise click.BadParameter("must be a duration such as `0s`, `12h` or `7d`.") from None


@rotate_key.command()
@click.option(
    "--retire-after", metavar="DURATION", callback=_grace, help="How long earlier tokens go on working.  [default: 7d]"
)
@options.yes
def signing(retire_after: timedelta | None, yes: bool) -> None:
    """Sign tokens with a new key, and retire the old one. For global admins."""
    client = options.connect(None)
    if not yes:
        options.confirm("Every user and service account will need a new token. Rotate the key?")
    reply = client.accounts.rotate_signing_key(retire_after=retire_after)
    say(f"Tokens are now signed with a new key. Earlier ones work until {describe.local_time(reply.retire_time)}.")
    if _renew_saved(client.profile, reply.token):
        say("Your saved token is renewed.")
    else:
        say("This token replaces the one that you used:")
        click.echo(reply.token)


def _renew_saved(used: Profile, token: str) -> bool:
    """Returns whether the token in use was a saved one, and not a variable's."""
    if used.name == EMBEDDED:
        if is_saved := (own := Profile.read(home())).token == used.token:
            replace(own, token=token).save(home())
        return is_saved
    with Servers.changing() as servers:
        renewed = {name: replace(each, token=token) for name, each in servers.saved.items() if each.token == used.token}
        servers.saved |= renewed
    return bool(renewed)
