"""`make bench`, or `make bench ONLY="start idle" DATABASE=sqlite`."""

import json
import os
import platform
import resource
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import click

from bench import footprint, logs, metrics, offers, peers, scale, services, starts, twins
from bench.rig import Rig
from tests.support.needs import MISSING, program
from tests.support.postgres import Postgres

GROUPS = {
    "start": starts.start,
    "container": starts.container,
    "handover": starts.handover,
    "throughput": starts.throughput,
    "lines": logs.lines,
    "flood": logs.flood,
    "command": footprint.command,
    "up": footprint.up,
    "idle": footprint.idle,
    "scale": scale.scale,
    "history": twins.slowing,
    "offers": offers.offers,
    "traffic": services.traffic,
    "changes": services.changes,
    "samples": metrics.samples,
    "storage": metrics.storage,
}
# No database is on the path that these time, or they look into SQLite's files.
SQLITE_ONLY = ("offers", "traffic", "samples", "storage")
DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
MARGINS = Path("build/bench.json")


@click.command()
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)), metavar="[GROUP]...")
@click.option("--database", "databases", multiple=True, type=click.Choice(list(DATABASES)), default=list(DATABASES))
def main(groups: tuple[str, ...], databases: tuple[str, ...]) -> None:
    _leave_the_network()
    tempfile.tempdir = "/var/tmp"  # /tmp may be memory, where a sync costs nothing
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")
    for database in databases:
        if database == "postgres" and (missing := MISSING["postgres"]()):
            print(f"PostgreSQL is skipped, for want of {', '.join(missing)}")
            continue
        print(f"On {DATABASES[database]}")
        with ExitStack() as stack:
            rig = Rig(stack.enter_context(closing(Postgres())) if database == "postgres" else None)
            for group in groups or GROUPS:
                if database != "sqlite" and group in SQLITE_ONLY:
                    print(f"The group {group} is skipped: it runs on SQLite only")
                    continue
                for figure in GROUPS[group](rig):
                    print(figure, flush=True)
                    if figure.margin:
                        _keep(figure.measure, DATABASES[database], figure.margin)
    if MARGINS.exists():
        from bench import chart  # late, so that the hosts' process does not carry it

        chart.draw(json.loads(MARGINS.read_text()), MARGINS.with_suffix(".svg"))
        print(f"The chart of these and earlier figures is {MARGINS.with_suffix('.svg')}")


def _leave_the_network() -> None:
    """Starts again in a namespace that has only loopback. Without one, no peer is run."""
    if peers.is_confined() or os.geteuid() or not program("ip"):
        return
    # Slurm resolves names only where an address other than 127.0.0.1 is up.
    ip = program("ip")
    setup = f'{ip} link set lo up && {ip} address add 127.0.0.2/8 dev lo && exec "$@"'
    command = ["unshare", "--net", "sh", "-c", setup, "sh", *sys.orig_argv]
    os.execvpe(command[0], command, {**os.environ, peers.CONFINED: "1"})


def _keep(measure: str, database: str, margin: float) -> None:
    margins = json.loads(MARGINS.read_text()) if MARGINS.exists() else {}
    margins.setdefault(measure, {})[database] = margin
    MARGINS.write_text(json.dumps(margins, indent=1))


if __name__ == "__main__":
    main()
