"""`login` and `logout`."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import click

from moorage.cli import options
from moorage.cli.output import print_table, say
from moorage.cli.versions import warn_if_newer
from moorage.errors import InvalidArgument, Unauthenticated
from moorage.sdk.client import Client
from moorage.sdk.profile import Profile, clean_token
from moorage.sdk.servers import EMBEDDED, Servers
from moorage.wire.account_rules import FIRST_PROJECT

ca = click.option("--ca", metavar="FILE", default="", help="The server's keys/ca.crt, if its certificate is its own.")


@click.command()
@click.argument("server", required=False)
@click.option("--name", default="", help="What to save it as.  [default: its host's name]")
@click.option("--token", default="", help="Your token.  [default: asked for, or read from stdin]")
@ca
@click.option("--project", metavar="NAME", default="", help="The project to work in.  [default: main, or your first]")
def login(server: str | None, name: str, token: str, ca: str, project: str) -> None:
    """Sign in to a server, and use it from now on.

    SERVER is `https://HOST:PORT`, the name of a saved one to switch to, or `local` for the one on this machine.
    Without it, the saved servers are listed.
    """
    servers = Servers.read()
    if server is None:
        if name or token or ca or project:
            raise click.UsageError("Name the server, as in `moorage login https://HOST:PORT`.")
        _list(servers)
        return
    if server == EMBEDDED and (name or token or ca):
        raise click.UsageError(f"`{EMBEDDED}` takes only --project. To be another user there, log in by its address.")
    if server == EMBEDDED:
        profile = Profile("", "", project=project or servers.embedded_project, name=EMBEDDED)
        if project:
            options.connect(f"{EMBEDDED}/{project}").projects.get()
    elif saved := servers.saved.get(server):
        profile = _return_to(replace(saved, ca=Profile.at(saved.url, "", ca).ca or saved.ca), token, name, project)
    else:
        if ":" not in server:  # an address has a port or a scheme, and a mistyped name must not get a token
            servers.check(server)
        profile = save(profile_at(server, token, ca), name, project)
    with Servers.changing() as servers:
        servers.choose(profile.name, profile.project)
    say(f"Commands now go to `{profile.name}`, and its project `{profile.project}`.")
    warn_of_variables()


@click.command()
@click.argument("server", required=False)
@click.option("--revoke", is_flag=True, help="Also revoke its token, wherever else that is used.")
def logout(server: str | None, revoke: bool) -> None:
    """Forget a saved server and its token. The default is the one in use."""
    servers = Servers.read()
    if (name := servers.check(server or servers.default)) == EMBEDDED:
        raise InvalidArgument(f"`{EMBEDDED}` is this machine's own server, and needs no login.")
    if revoke:
        with suppress(Unauthenticated), Client(servers.saved[name], notify=say) as client:
            client.accounts.sign_out()
    with Servers.changing() as servers:
        servers.forget(name)
    say(f"Forgot `{name}`{' and revoked its token' * revoke}. Commands go to `{servers.default}`.")


def profile_at(url: str, token: str, ca: str) -> Profile:
    """What is known of that address already stays, so that a new token needs no --ca."""
    given = Profile.at(url, "", ca or os.environ.get("MOORAGE_CA", ""))
    known = next((each for each in Servers.read().saved.values() if each.url == given.url), given)
    if not (token := clean_token(token or options.read_hidden("Token"))):
        raise click.UsageError("There is no token on stdin. An admin makes one with `moorage token create`.")
    return replace(known, token=token, ca=given.ca or known.ca)


def save(profile: Profile, name: str, project: str) -> Profile:
    """Once the server has accepted its token."""
    if name and (name == EMBEDDED or not re.fullmatch(r"\w[\w.-]*", name)):
        raise click.BadParameter(
            f"must be letters, digits, `.`, `-` and `_`, and not `{EMBEDDED}`.", None, None, "--name"
        )
    with Client(profile, project=project or profile.project, notify=say) as client:
        warn_if_newer(client)
        user, own = client.accounts.me(), [each.name for each in client.projects.list() if each.role]
        if project:
            client.projects.get(project)
    project = project or next((each for each in (profile.project, FIRST_PROJECT, *own) if each in own), FIRST_PROJECT)
    with Servers.changing() as servers:
        name = name or profile.name or _free_name(profile, servers)
        servers.saved[name] = profile = replace(profile, name=name, project=project)
    say(f"Signed in to {profile.url} as {user.name}.")
    if not own:
        say("You are in no project yet. Ask an admin to add you, or see `moorage project --help`.", "yellow")
    return profile


def warn_of_variables() -> None:
    for variable in ("MOORAGE_SERVER", "MOORAGE_TOKEN", "MOORAGE_PROJECT"):
        if os.environ.get(variable):
            say(f"{variable} is set in this shell, and wins over that.", "yellow")


def _return_to(saved: Profile, token: str, name: str, project: str) -> Profile:
    """A token on stdin replaces the saved one. A terminal is asked for one only if that is refused."""
    given = clean_token(token or ("" if sys.stdin.isatty() else options.read_hidden("Token")))
    try:
        return save(replace(saved, token=given or saved.token), name, project)
    except Unauthenticated as refusal:
        if given or not sys.stdin.isatty():
            raise
        say(refusal.message, "yellow")
    return save(replace(saved, token=clean_token(options.read_hidden("Token"))), name, project)


def _free_name(profile: Profile, servers: Servers) -> str:
    host = urlsplit(profile.url).hostname or ""
    return profile.server if host in (EMBEDDED, *servers.saved) else host


def _list(servers: Servers) -> None:
    rows = [(EMBEDDED, "this machine", servers.embedded_project)]
    rows += [(name, each.url, each.project) for name, each in servers.saved.items()]
    print_table(([*row, "yes" * (row[0] == servers.default)] for row in rows), ("SERVER", "AT", "PROJECT", "IN USE"))
