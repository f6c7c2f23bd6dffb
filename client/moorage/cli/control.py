"""`wait`, `stop` and `delete`."""

import click

from moorage.api.jobs.v1.runs_pb2 import ListRunsResponse, Run
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.cli import describe, options, ssh_hosts
from moorage.cli.fleet_changes import delete_fleets
from moorage.cli.following import await_end
from moorage.cli.gateway import delete_gateways
from moorage.cli.output import print_json, progress, say
from moorage.cli.service import await_rollout
from moorage.cli.volume import delete_volumes
from moorage.errors import InvalidArgument
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.wire.bounds import stop_grace_of

STOP_MARGIN = 5


@click.command()
@options.run_argument("names", nargs=-1)
@click.option("--ready", is_flag=True, help="Wait for services to be rolled out, and exit with 0 only if all are.")
@options.as_json
@options.project
def wait(names: tuple[str, ...], ready: bool, as_json: bool, project: str | None) -> None:
    """Wait until runs have ended. Exits with 0 only if all are done."""
    client = options.connect(project)
    runs, ended = options.find_runs(client, names), []
    if ready and (other := next((run for run in runs if not run.HasField("deployment")), None)):
        raise InvalidArgument(f"--ready is for services, and `{other.name}` is none.")
    for run in runs:
        if ready:
            ended.append(await_rollout(client, run))
            continue
        ended.append(await_end(client, run))
        ssh_hosts.forget(ended[-1])
        say(*describe.headline(ended[-1]))
    if as_json:
        print_json(ListRunsResponse(runs=ended))
    click.get_current_context().exit(
        int(not all(run.deployment.settled or run.status == RunStatus.done for run in ended))
    )


@click.command()
@options.run_argument("names", nargs=-1)
@click.option("-x", "--abort", is_flag=True, help="Kill at once, without `stop_signal` and `stop_grace`.")
@options.yes
@options.project
def stop(names: tuple[str, ...], abort: bool, yes: bool, project: str | None) -> None:
    """Stop runs, and wait out their `stop_grace`."""
    client = options.connect(project)
    # A busy server refuses the lookup, and not the stop.
    runs = [] if yes and len(names) == 1 else options.find_runs(client, names)
    if not yes and (active := [run for run in runs if run.status not in FINAL_STATUSES]):
        options.confirm(f"{'Abort' if abort else 'Stop'} {_listing(active)}?")
    stopping = [client.stop(name, abort=abort) for name in [run.id for run in runs] or names]
    ended = [await_stop(client, run) for run in stopping]
    for run in ended:
        ssh_hosts.forget(run)
        say(*describe.headline(run))
    click.get_current_context().exit(int(any(run.status not in FINAL_STATUSES for run in ended)))


@click.command()
@options.run_argument("names", nargs=-1, required=False)
@click.option(
    "-f", "--file", type=click.Path(dir_okay=False), help="Delete the runs, and all else, that this file names."
)
@options.yes
@options.project
def delete(names: tuple[str, ...], file: str | None, yes: bool, project: str | None) -> None:
    """Delete finished runs and their logs."""
    others: dict[str, list[str]] = {"fleet": [], "volume": [], "gateway": []}
    if file:
        from moorage.config.reader import read

        models = [found.model.model_dump(include={"type", "name"}) for found in read(file).checked()]
        if not (named := [model for model in models if model.get("name")]):
            raise InvalidArgument(f"{file} has no `name`.")
        names += tuple(model["name"] for model in named if model["type"] not in others)
        others = {kind: [model["name"] for model in named if model["type"] == kind] for kind in others}
    if not (names or file):
        raise InvalidArgument("Name a run, or a file with -f.")
    client = options.connect(project)
    runs = options.find_runs(client, names)
    if runs and not yes:
        options.confirm(f"Delete {_listing(runs)}, logs included?")
    for run in runs:
        client.delete(run.id)
        ssh_hosts.forget(run)
        say(f"Deleted `{run.name}`.")
    if others["fleet"]:
        delete_fleets(client, others["fleet"], yes=yes)
    if others["volume"]:
        delete_volumes(client, others["volume"], yes=yes)
    if others["gateway"]:
        delete_gateways(client, others["gateway"], yes=yes)


def await_stop(client: Client, run: Run) -> Run:
    """Gives up once the grace is over, since a host that is cut off cannot confirm."""
    grace = stop_grace_of(run.spec).total_seconds()
    try:
        with progress() as show:
            if run.status not in FINAL_STATUSES:
                show(f"Stopping `{run.name}`")
            return client.wait(run.id, timeout=grace + STOP_MARGIN)
    except TimeoutError:
        return client.get(run.id)


def _listing(runs: list[Run]) -> str:
    return ", ".join(f"`{run.name}`" for run in runs)
