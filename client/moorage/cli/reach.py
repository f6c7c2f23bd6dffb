"""`attach`, `exec`, `cp` and `ssh-config`."""

import os
import shlex
import sys
from contextlib import closing
from pathlib import Path

import click

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.spec_pb2 import Port
from moorage.cli import describe, flags, options, ssh_hosts
from moorage.cli.attachment import Attachment, Manner
from moorage.cli.forwarding import check_address
from moorage.cli.output import say, write_raw
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.sdk.profile import Profile
from moorage.sdk.tunnels import PIECE_SIZE, SSH
from moorage.units import count_of


@click.command()
@options.run_argument("name")
@click.option("-p", "--port", "ports", multiple=True, metavar="[LOCAL:]PORT", help="A further port to forward.")
@click.option("-l", "--logs", is_flag=True, help="Print the job's output too.")
@options.host
@options.job
@options.replica
@options.project
def attach(
    name: str, ports: tuple[str, ...], logs: bool, host: str, job: int, replica: int | None, project: str | None
) -> None:
    """Forward a run's ports until it ends, and set up `ssh RUN`. Ctrl-C leaves the run alone."""
    check_address(host)
    extra = [Port(**port.model_dump()) for port in flags.keys_of({"ports": ports}).ports] if ports else []
    client = options.connect(project)
    run = _unfinished(client, name, replica)
    if job >= len(run.jobs):
        raise InvalidArgument(f"`{run.name}` has {count_of(len(run.jobs), 'node')}, and --job counts from 0.")
    manner = Manner(host=host, ports=extra, job=job, logs=logs, ssh=True, asks=False)
    sys.exit(Attachment(client, run, manner).exit_code())


@click.command("exec")
@options.run_argument("name")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("-t/-T", "--tty/--no-tty", default=None, help="Give it a terminal.  [default: if you have one]")
@options.job
@options.replica
@options.project
def execute(
    name: str, command: tuple[str, ...], tty: bool | None, job: int, replica: int | None, project: str | None
) -> None:
    """Run a command, or a shell, inside a running job. Exits with its exit code."""
    from moorage.cli.session import run_in_job  # paramiko is large

    terminal = sys.stdin.isatty() and sys.stdout.isatty() if tty is None else tty
    client = options.connect(project)
    sys.exit(run_in_job(client, client.services.replica(name, replica).id, job, shlex.join(command), terminal=terminal))


@click.command()
@click.argument("source", metavar="RUN:PATH")
@click.argument("destination", default=".")
@options.job
@options.replica
@options.project
def cp(source: str, destination: str, job: int, replica: int | None, project: str | None) -> None:
    """Fetch a file or folder from a job, running or finished.

    A relative PATH starts at the job's working directory. To send files to a running job, use scp or rsync.
    """
    name, colon, path = source.partition(":")
    if not colon or "/" in name:
        raise click.UsageError(
            "The source is RUN:PATH. To send files, use scp or rsync after `moorage ssh-config RUN`."
        )
    client = options.connect(project)
    say(f"Wrote {client.fetch(client.services.replica(name, replica).id, path or '.', destination, job=job)}.")


@click.command("ssh-config")
@options.run_argument("name")
@options.replica
@options.project
def ssh_config(name: str, replica: int | None, project: str | None) -> None:
    """Set up `ssh RUN`, and so scp and rsync, until the run ends."""
    client = options.connect(project)
    ssh_hosts.remember(client, _unfinished(client, name, replica))


@click.command(hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("run")
@options.job
@options.project
def tunnel(folder: Path, run: str, job: int, project: str | None) -> None:
    """ssh's ProxyCommand. FOLDER names the server and holds the token, since an editor has no shell variables."""
    source = iter(lambda: os.read(sys.stdin.fileno(), PIECE_SIZE), b"")
    with (
        Client(Profile.read(folder), project=project, notify=say) as client,
        closing(client.tunnel(run, SSH, source, job=job)) as replies,
    ):
        for data in replies:
            write_raw(sys.stdout, data)


def _unfinished(client: Client, name: str, replica: int | None) -> Run:
    if (run := client.services.replica(name, replica)).status in FINAL_STATUSES:
        ssh_hosts.forget(run)
        raise FailedPrecondition(describe.headline(run).text)
    return run
