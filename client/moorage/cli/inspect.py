"""`ps`, `get` and `why`."""

import sys
import time
from itertools import islice

import click

from moorage.api.jobs.v1.runs_pb2 import Job, ListRunsResponse, Run
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus
from moorage.cli import describe, describe_batch, options, service
from moorage.cli.following import warning_of
from moorage.cli.output import Cell, print_facts, print_json, print_table, printable, say
from moorage.sdk.client import Client
from moorage.units import format_bytes, spent

PAGE_SIZE = 1000
BAR_WIDTH = 10


@click.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Include finished runs.")
@click.option(
    "-n", "--last", type=click.IntRange(1, sys.maxsize), metavar="N", help="The newest N runs, finished or not."
)
@click.option("-v", "--verbose", is_flag=True, help="Add each run's user, priority, share and message.")
@click.option("-w", "--watch", is_flag=True, help="Keep the table up to date.")
@options.as_json
@options.project
def ps(everything: bool, last: int | None, verbose: bool, watch: bool, as_json: bool, project: str | None) -> None:
    """List unfinished runs, or else the last finished one."""
    client = options.connect(project)
    while True:
        runs = _listed(client, everything, last)
        if watch and not as_json:
            click.clear()
        if as_json:
            print_json(ListRunsResponse(runs=runs))
        elif runs:
            _print_runs(client, runs, verbose)
        else:
            say("No runs yet. `moorage apply -f FILE` submits one.")
        if not watch:
            return
        time.sleep(options.WATCH_INTERVAL)


@click.command()
@options.run_argument("name")
@options.replica
@options.as_json
@options.project
def get(name: str, replica: int | None, as_json: bool, project: str | None) -> None:
    """Show one run."""
    client = options.connect(project)
    run = client.get(name) if replica is None else client.services.replica(name, replica)
    if as_json:
        print_json(run)
        return
    if run.HasField("deployment"):
        service.show_service(client, run)
        return
    attempt, spec = describe.attempt_of(run), run.spec
    facts: dict[str, Cell] = {
        "Name": run.name,
        "Id": run.id,
        "Status": describe.state(run) if describe_batch.pause(run) else describe.status(run.status),
        "Message": run.status_message,
        "Warning": run.warning,
        "Members": describe_batch.tally(run.sweep) if run.HasField("sweep") else "",
        "Values": describe_batch.values(run),
        "Reason": AttemptReason.Enum.Name(attempt.termination_reason) if attempt.termination_reason else "",
        "Exit code": str(attempt.exit_code) if attempt.HasField("exit_code") else "",
        "Attempt": str(attempt.number or ""),
        "User": run.user,
        "Priority": str(spec.priority),
        **describe_batch.terms(spec),
        "Next start": describe.local_time(run.next_start_time) if run.HasField("next_start_time") else "",
        "Submitted": describe.local_time(run.submit_time),
        "Running time": describe.running_time(attempt),
        "Host": describe.hosts(run),
        "Price": describe.price(run),
        "Cost": describe.cost(client.ledger.run_costs([run.id]).get(run.id)),
        "Runtime": describe.runtime(attempt.placement),
        "Share": describe.share(attempt.placement),
        "Folder": attempt.folder,
        "Output": format_bytes(attempt.log_size) if attempt.HasField("log_size") else "",
        "Image": spec.image,
        "Resources": describe.requirements(spec.resources),
        "Idle GPUs": describe.idle_rule(spec),
        "Volumes": describe.volumes(spec),
        "Commands": "\n".join(spec.commands),
        "Editor": describe.editor_link(run),
        "Stops": describe.inactivity(run) if spec.HasField("dev_environment") else "",
    }
    print_facts(facts)
    if len(run.jobs) > 1:
        click.echo()
        print_table(map(_node_row, run.jobs), ("JOB", "STATUS", "HOST", "ADDRESS", "SHARE", "MESSAGE"))


@click.command()
@options.run_argument("name")
@options.as_json
@options.project
def why(name: str, as_json: bool, project: str | None) -> None:
    """Say what a run waits for, or why it ended."""
    explanation = options.connect(project).explain(name)
    if as_json:
        print_json(explanation)
        return
    text, colour = describe.headline(explanation.run)
    click.secho(printable(text), fg=colour)
    if warning := warning_of(explanation.run):
        click.secho(printable(warning), fg="yellow")
    if explanation.cause:
        click.echo(f"Cause: {describe_batch.cause(explanation.cause)}.")
    if explanation.queue_position:
        click.echo(f"It is number {explanation.queue_position} in the queue.")
    service.show_replicas(explanation.run)
    if explanation.fleets:
        click.echo()
        rows = (
            (each.fleet or "(to rent)", describe_batch.cause(each.cause), each.reason) for each in explanation.fleets
        )
        print_table(rows, ("FLEET", "CAUSE", "REASON"))
    if len(explanation.candidates) > 1:
        click.echo()
        print_table((candidate.placement.instance, candidate.reason) for candidate in explanation.candidates)
    click.echo()
    print_table(
        (describe.local_time(change.time), describe.status(change.status), change.message)
        for change in explanation.history
    )


def _node_row(job: Job) -> list[Cell]:
    attempt, placement = job.attempt, job.attempt.placement
    where = [placement.instance, placement.internal_ip, describe.share(placement)]
    return [str(job.job_num), AttemptStatus.Enum.Name(attempt.status), *where, attempt.status_message]


def _listed(client: Client, everything: bool, last: int | None) -> list[Run]:
    if everything or last:
        return list(islice(client.runs(page_size=min(last or PAGE_SIZE, PAGE_SIZE)), last))
    return list(client.runs(active_only=True, page_size=PAGE_SIZE)) or list(islice(client.runs(page_size=1), 1))


def _print_runs(client: Client, runs: list[Run], verbose: bool) -> None:
    costs = client.ledger.run_costs([run.id for run in runs])
    header = [
        "NAME",
        "STATUS",
        "HOST",
        "TIME",
        "COST",
        "SUBMITTED",
        *("USER", "PRIORITY", "SHARE", "MESSAGE") * verbose,
    ]
    rows = [_row(run, costs.get(run.id), verbose) for run in runs]
    if any(run.HasField("sweep") for run in runs):
        header.insert(2, "PROGRESS")
        for run, row in zip(runs, rows, strict=True):
            row.insert(2, _progress(run))
    print_table(rows, header)
    for warning in filter(None, map(warning_of, runs)):
        say(warning, "yellow")


def _progress(run: Run) -> str:
    if not run.HasField("sweep"):
        return ""
    progress = run.sweep
    failed = f", {progress.failed:,} failed" * bool(progress.failed)
    return f"{describe_batch.bar(progress, BAR_WIDTH)} {describe_batch.ended(progress):,}/{progress.total:,}{failed}"


def _row(run: Run, cost: float | None, verbose: bool) -> list[Cell]:
    attempt = describe.attempt_of(run)
    row: list[Cell] = [run.name, describe.state(run), describe.hosts(run), describe.running_time(attempt)]
    row += ["" if cost is None else spent(cost), describe.ago(run.submit_time)]
    if verbose:
        row += [run.user, str(run.spec.priority), describe.share(attempt.placement), run.status_message]
    return row
