"""`console`."""

import os
import sys
from urllib.parse import quote, urlencode

import click

from moorage.cli import options
from moorage.cli.output import say
from moorage.wire.console import ROOT, SIGN_IN


@click.command()
@options.run_argument("run", required=False)
@click.option("--print", "only_print", is_flag=True, help="Print the address, and open nothing.")
@options.project
def console(run: str | None, only_print: bool, project: str | None) -> None:
    """Open the web console in a browser, signed in. With RUN, at that run's page.

    The address works once, within a minute.
    """
    client = options.connect(project)
    page = f"{ROOT}/projects/{quote(client.project, safe='')}/runs" + (f"/{client.get(run).id}" if run else "")
    if not (run or project or any(each.name == client.project and each.role for each in client.projects.list())):
        page = f"{ROOT}/"  # which finds a project of theirs, or says how to get one
    origin = f"http{'s' * client.profile.tls}://{client.profile.server}"
    # A browser sends a fragment to no server, so the code is in no log.
    url = f"{origin}{SIGN_IN}?{urlencode({'next': page}, safe='/')}#{quote(client.accounts.create_ticket().code)}"
    if not only_print and _open(url):
        say(f"Opened {origin}{page}.")
        return
    if not only_print:
        say("No browser could be opened. Open this within a minute:")
    click.echo(url)


def _open(url: str) -> bool:
    """Without a display, Python would start a text browser in this terminal."""
    import webbrowser

    has_display = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return has_display and webbrowser.open(url)
