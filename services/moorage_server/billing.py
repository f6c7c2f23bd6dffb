"""What `up` and `down` must tell of the clouds: credentials that fail, and what goes on billing."""

from contextlib import suppress
from datetime import timedelta

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.config.server import Settings
from moorage.errors import MoorageError
from moorage.sdk.client import Client
from moorage.sdk.profile import FIRST_PROJECT, Profile
from moorage.units import count_of, dollars, format_duration, format_gb
from moorage_server.layout import Layout

NAMED = 10


def failing_backends(layout: Layout) -> list[str]:
    with suppress(MoorageError), _client(layout) as client:  # it is up, which is what was asked for
        return [f"{backend.spec.type}: {backend.problem}." for backend in client.backends if backend.problem]
    return []


def still_billing(layout: Layout, settings: Settings) -> list[str]:
    """Asked of a server that is about to stop."""
    shutdown_after = format_duration(timedelta(seconds=settings.shutdown_after))
    try:
        with _client(layout) as client:
            rented = [host for host in client.fleets.hosts() if host.HasField("rental")]
            disks = [volume for volume in client.volumes if volume.size and volume.disk_id]
    except (MoorageError, OSError):
        return ["The server did not say whether anything that it rented is still billing."]
    hosts = [host for host in rented if not host.rental.HasField("workload")]
    pods = sum(bool(host.allocations) for host in rented if host.rental.HasField("workload"))
    lines = [f"Still running: {count_of(pods, 'pod')}."] * bool(pods)
    if hosts:
        total = dollars(sum(host.rental.offer.price for host in hosts))
        lines.append(f"Still billing: {count_of(len(hosts), 'rented machine')}, at {total} an hour.")
        lines += [*map(_describe, hosts[:NAMED]), *["  ..."] * (len(hosts) > NAMED)]
        lines.append(
            f"Each shuts down once it has no job and the server has been away for {shutdown_after}, and its disk bills "
            "until the server is back. To end them now: `moorage up`, then `moorage fleet delete`."
        )
    if disks:
        names = ", ".join(f"`{volume.name}`" for volume in disks[:NAMED]) + ", ..." * (len(disks) > NAMED)
        lines.append(f"Still billing: {format_gb(sum(volume.size for volume in disks))} of volumes: {names}.")
    return lines


def _client(layout: Layout) -> Client:
    """Of this home's own server, whatever MOORAGE_SERVER says."""
    return Client(Profile.read(layout.home), project=FIRST_PROJECT, autostart=False, notify=lambda _: None)


def _describe(host: Instance) -> str:
    offer = host.rental.offer
    what = f"{offer.instance_type} {host.machine_id}".strip()
    jobs, problem = count_of(len(host.allocations), "job"), f". {host.problem}" * bool(host.problem)
    return f"  {host.name}: {what} in {offer.backend} {host.rental.zone}, {jobs}{problem}"
