"""`moorage agent` and `moorage gateway join`. The CLI finds them by name, so the client imports no service."""

import sys

import click


@click.group()
def agent() -> None:
    """Make this machine a host."""


@agent.command()
@click.argument("token")
def join(token: str) -> None:
    """Join a fleet with a token from `moorage fleet invite`, or with - to read it from stdin."""
    if sys.platform != "linux":
        raise click.ClickException("A host must run Linux.")
    from moorage_agent.installing import joining

    name, config = joining.join(sys.stdin.read() if token == "-" else token)
    click.echo(f"This machine is now `{name}`. Its agent is in {config.state}.", err=True)
    if not config.started_by:
        click.secho(
            "It has neither systemd nor cron, so nothing will start the agent after a reboot.", fg="yellow", err=True
        )


@click.command()
@click.argument("token")
@click.option("--host", default="0.0.0.0", metavar="IP", show_default=True, help="Where it listens.")
@click.option("--http-port", type=click.IntRange(1, 65535), default=80, metavar="N", help="[default: 80]")
@click.option("--https-port", type=click.IntRange(1, 65535), default=443, metavar="N", help="[default: 443]")
@click.option("--threads", type=click.IntRange(1, 256), default=1, metavar="N", help="How many cores it may use.")
def join_gateway(token: str, host: str, threads: int, **ports: int) -> None:
    """Run an Envoy in the foreground, with a token from `moorage gateway invite`, or with - to read it from stdin."""
    from moorage.config.model import check_unfiled
    from moorage.config.server import Settings
    from moorage_server.joined_envoy import join

    if len(set(ports.values())) < len(ports):
        raise click.UsageError("--http-port and --https-port must differ.")
    host = check_unfiled(Settings, {"host": host}, lambda key: "--host").host
    join(sys.stdin.read() if token == "-" else token, host, ports, threads)
