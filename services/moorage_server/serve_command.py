"""`moorage serve`."""

from typing import Any

import click

from moorage.errors import FailedPrecondition
from moorage.home import home
from moorage_server.commands import config_option, database_option
from moorage_server.layout import SERVICES, Layout

_PARTS = (*SERVICES, "envoy")
# The three after a replica's own may be taken too.
MAX_PORT = 65532


@click.command()
@click.argument("service", type=click.Choice(_PARTS), metavar="SERVICE")
@click.option("--listen", metavar="HOST:PORT", default="", help="Where it listens.  [default: its socket in the home]")
@click.option("--advertise", metavar="HOST", default="", help="Where other replicas reach this one.")
@click.option("--peers", "pattern", metavar="PATTERN", default="", help="Where all are: `moorage-{service}:7000`.")
@click.option("--peer", "peers", metavar="SERVICE=HOST:PORT,...", multiple=True, help="Where one is, or `envoy`.")
@database_option
@config_option
def serve(service: str, listen: str, advertise: str, pattern: str, peers: tuple[str, ...], **flags: Any) -> None:
    """Run one replica of a service, or of Envoy, in the foreground.

    SERVICE is accounts, offers, instances, volumes, jobs, logs, proxy, metrics, ledger, gateway, console or envoy.
    All replicas need the same settings, and the same `keys` folder in their $MOORAGE_HOME.
    """
    from moorage.config.server import SQLITE
    from moorage_server.network import ENVOY, SOCKETS, Network
    from moorage_server.settings import read_settings

    found = {**SOCKETS, **_matching(pattern), **dict(map(_peer, peers))}
    if listen:
        check_address(listen, "--listen", is_one=True)
    elif service == ENVOY or found[service] != SOCKETS[service]:
        raise click.UsageError(f"`serve {service}` needs --listen HOST:PORT.")
    if advertise:
        check_address(
            f"[{advertise}]:1" if ":" in advertise else f"{advertise}:1", "--advertise", "a name or an IP address"
        )
    envoy = found.pop(ENVOY, "")
    layout, network = Layout(home()), Network(found, {service: listen}, advertise, envoy)
    layout.create()
    settings = read_settings(layout, flags)
    if settings.database != SQLITE and not layout.key_file("encryption").exists():
        raise FailedPrecondition(
            f"{layout.keys} has no keys, and all replicas need the same. For a new installation, run "
            f"`moorage make-keys {layout.keys}` and copy that folder to each."
        )
    if settings.mutual_tls and not listen:
        raise click.UsageError("`mutual_tls` needs --listen, since a socket in the home has no TLS.")
    if service == ENVOY:
        from moorage_server.served_envoy import run_envoy

        run_envoy(layout, settings, network)
    else:
        from moorage_server.running import run_services

        run_services([service], layout, settings, network)


def _matching(pattern: str) -> dict[str, str]:
    if pattern and "{service}" not in pattern:
        raise click.BadParameter("must hold `{service}`, as in `moorage-{service}:7000`.", param_hint="--peers")
    return {name: check_address(pattern.replace("{service}", name), "--peers") for name in SERVICES if pattern}


def _peer(text: str) -> tuple[str, str]:
    name, _, address = text.partition("=")
    if name not in _PARTS:
        raise click.BadParameter(f"must be SERVICE=HOST:PORT, for one of {', '.join(_PARTS)}.", param_hint="--peer")
    return name, check_address(address, "--peer")


def check_address(address: str, flag: str, wanted: str = "", *, is_one: bool = False) -> str:
    from moorage_chassis.rpc.addresses import places

    try:
        found = places(address)
    except ValueError as error:
        raise click.BadParameter(f"must be {wanted}." if wanted else f"{error}.", param_hint=flag) from None
    if is_one and len(found) > 1:
        raise click.BadParameter("must be one HOST:PORT.", param_hint=flag)
    if any(place.port > MAX_PORT for place in found):
        raise click.BadParameter(f"needs a port up to {MAX_PORT}, since the next are taken too.", param_hint=flag)
    return address
