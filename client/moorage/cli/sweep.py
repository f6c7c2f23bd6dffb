"""`members` and `rerun`, and staying with a sweep."""

import sys

import click

from moorage.api.jobs.v1.runs_pb2 import ListRunsResponse, Run
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.cli import describe, describe_batch, options
from moorage.cli.attachment import Attachment, Manner
from moorage.cli.member_logs import MemberLogs, Selection
from moorage.cli.output import Cell, print_json, print_table, say
from moorage.sdk.client import Client
from moorage.units import count_of


class SweepAttachment(Attachment):
    def __init__(self, client: Client, run: Run, manner: Manner) -> None:
        super().__init__(client, run, manner)
        self._logs = MemberLogs(client, run, Selection())

    def _follow(self) -> Run:
        return self._logs.copy()

    def _conclude(self, run: Run) -> None:
        super()._conclude(run)
        if run.sweep.failed:
            say(
                f"`moorage members {run.name}` lists them, and `moorage rerun {run.name}` runs those that failed again."
            )


@click.command()
@click.argument("name", metavar="SWEEP", shell_complete=options.run_names)
@click.option(
    "-s", "--status", "statuses", multiple=True, type=click.Choice(RunStatus.Enum.keys()[1:]), help="Only those in it."
)
@options.as_json
@options.project
def members(name: str, statuses: tuple[str, ...], as_json: bool, project: str | None) -> None:
    """List a sweep's members and their values. SWEEP.INDEX names one, as in `moorage logs tune.3`."""
    client = options.connect(project)
    sweep = client.get(name)
    runs = list(client.queue.members(sweep.id, statuses=map(RunStatus.Enum.Value, statuses)))
    if as_json:
        print_json(ListRunsResponse(runs=runs))
        return
    if runs:
        print_table(map(_row, runs), ("NAME", "STATUS", "HOST", "TIME", "VALUES"))
    unmade = not statuses and sweep.sweep.waiting and len(runs) < sweep.sweep.total
    say(f"{describe_batch.tally(sweep.sweep)}." + " Members are listed once their turn nears." * bool(unmade))


@click.command()
@click.argument("name", metavar="SWEEP", shell_complete=options.run_names)
@click.option("-d", "--detach", is_flag=True, help="Return once it is submitted.")
@options.as_json
@options.project
def rerun(name: str, detach: bool, as_json: bool, project: str | None) -> None:
    """Run again those members of a finished sweep that did not succeed."""
    options.check_json_is_detached(as_json=as_json, detach=detach)
    client = options.connect(project)
    sweep = client.queue.rerun(name)
    say(f"Submitted {count_of(sweep.sweep.total, 'member')} of `{sweep.name}` again.")
    if as_json:
        print_json(sweep)
    if not detach:
        sys.exit(SweepAttachment(client, sweep, Manner()).exit_code())


def _row(member: Run) -> list[Cell]:
    time = describe.running_time(describe.attempt_of(member))
    return [member.name, describe.state(member), describe.hosts(member), time, describe_batch.values(member)]
