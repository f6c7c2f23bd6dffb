"""`moorage up` and `down`. The CLI finds them by name, so the client does not import the server."""

import os
from collections.abc import Iterable
from typing import Any

import click

from moorage.cli.output import say
from moorage.home import home
from moorage.sdk.servers import EMBEDDED, Servers
from moorage_server.layout import Layout

CONSOLE_HINT = "`moorage console` opens it in a browser."

config_option = click.option(
    "--config",
    metavar="FILE",
    callback=lambda ctx, parameter, path: path and os.path.abspath(path),
    help="The settings file, or '' for the default.  [default: config.yml in $MOORAGE_HOME]",
)
database_option = click.option("--database", metavar="URL", help="A PostgreSQL URL, or `sqlite`.  [default: sqlite]")


@click.command()
@click.option("-d", "--detach", is_flag=True, help="Run in the background, and return when ready.")
@click.option("-p", "--port", type=int, metavar="N", help="The API's port.  [default: 3700]")
@click.option("--host", metavar="IP", help="Where it listens: 0.0.0.0 for everywhere.  [default: 127.0.0.1]")
@click.option("--address", metavar="HOST[:PORT]", help="Where hosts and users reach it.")
@click.option("--tls/--no-tls", default=None, help="Use TLS.  [default: beyond loopback]")
@click.option("--local/--no-local", default=None, help="Run jobs on this machine.  [default: only on loopback]")
@database_option
@click.option("--split/--no-split", default=None, help="Give each service a process of its own.")
@click.option("--local-blocks", type=int, metavar="N", help="How many jobs this machine holds at once.")
@config_option
def up(detach: bool, **flags: Any) -> None:
    """Start the server on this machine.

    It takes over whatever an earlier one left running. Flags are remembered for the next start.
    """
    from moorage_server import control
    from moorage_server.exposure import Exposure

    layout = Layout(home())
    if detach:
        settings, started = control.start_detached(layout, flags)
        _announce(f"Moorage is {'' if started else 'already '}up at {Exposure(settings).url}. {CONSOLE_HINT}")
        if settings.projects:
            from moorage_server.billing import failing_backends

            _warn(failing_backends(layout))
    else:
        control.run_in_foreground(
            layout,
            flags,
            lambda ready: _announce(f"Moorage is up at {Exposure(ready).url}. Ctrl-C stops it. {CONSOLE_HINT}"),
        )


@click.command()
def down() -> None:
    """Stop the server. Running jobs go on, and the next `up` adopts them. It says what goes on billing."""
    from moorage_server import billing, control

    layout = Layout(home())
    settings = control.running_settings(layout, {})
    warnings = billing.still_billing(layout, settings) if settings else []
    click.echo("Moorage is down." if control.stop(layout) else "Moorage was not running.", err=True)
    _warn(warnings)


def _announce(text: str) -> None:
    say(text)
    if (earlier := Servers.read().default) != EMBEDDED and not os.environ.get("MOORAGE_SERVER"):
        with Servers.changing() as servers:
            servers.default = EMBEDDED
        say(f"Commands now go to this server. `moorage login {earlier}` switches back.")


def _warn(lines: Iterable[str]) -> None:
    for line in lines:
        say(line, "yellow")
