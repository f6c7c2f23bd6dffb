"""What `up` and `down` must tell of the clouds: credentials that fail, and what goes on billing."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.volumes.v1.volumes_pb2 import Volume
from moorage.config.server import Settings
from moorage.errors import MoorageError
from moorage.sdk.client import Client
from moorage.sdk.profile import Profile
from moorage.units import count_of, dollars, format_duration, format_gb
from moorage.wire.account_rules import FIRST_PROJECT
from moorage_server.layout import Layout

NAMED = 10


def failing_backends(layout: Layout) -> list[str]:
    with suppress(MoorageError):  # it is up, which is what was asked for
        return [
            f"{backend.spec.type}{_in(client.project)}: {backend.problem}."
            for client in _clients(layout)
            for backend in client.backends
            if backend.problem
        ]
    return []


def still_billing(layout: Layout, settings: Settings) -> list[str]:
    """Asked of a server that is about to stop."""
    shutdown_after = format_duration(timedelta(seconds=settings.shutdown_after))
    rented: list[Instance] = []
    disks: list[Volume] = []
    try:
        for client in _clients(layout):
            rented += [host for host in client.fleets.hosts() if host.HasField("rental")]
            disks += [volume for volume in client.volumes if volume.size and volume.disk_id]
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
        names = ", ".join(f"`{volume.name}`{_in(volume.project)}" for volume in disks[:NAMED]) + ", ..." * (
            len(disks) > NAMED
        )
        lines.append(f"Still billing: {format_gb(sum(volume.size for volume in disks))} of volumes: {names}.")
    return lines


def _clients(layout: Layout) -> Iterator[Client]:
    """One for each project of this home's own server, whatever MOORAGE_SERVER says."""
    connect = partial(Client, Profile.read(layout.home), autostart=False, notify=lambda _: None)
    with connect(project=FIRST_PROJECT) as first:
        for project in first.projects.list(show_archived=True):
            with connect(project=project.name) as client:
                yield client


def _in(project: str) -> str:
    return f" in `{project}`" * (project != FIRST_PROJECT)


def _describe(host: Instance) -> str:
    offer = host.rental.offer
    what = f"{offer.instance_type} {host.machine_id}".strip()
    jobs, problem = count_of(len(host.allocations), "job"), f". {host.problem}" * bool(host.problem)
    return f"  {host.name}{_in(host.project)}: {what} in {offer.backend} {host.rental.zone}, {jobs}{problem}"
