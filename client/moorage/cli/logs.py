"""`logs`."""

import sys
from datetime import datetime

import click

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.cli import describe, options
from moorage.cli.following import announce_attempt, relay_warnings
from moorage.cli.output import say
from moorage.cli.printing import Printer
from moorage.errors import InvalidArgument
from moorage.sdk.client import WAITING, Client

LOOK_BACK = 10


@click.command()
@options.run_argument("name")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run has ended.")
@click.option(
    "--since", metavar="WHEN", callback=options.moment, help="Start at a time, or a duration ago such as 10m."
)
@click.option("--tail", type=click.IntRange(0, options.MAX_COUNT), metavar="N", help="Start at the last N lines.")
@click.option("--offset", type=click.IntRange(0, sys.maxsize), default=0, metavar="N", help="Skip N bytes.")
@options.attempt
@click.option("-t", "--timestamps", is_flag=True, help="Put the time before each line.")
@options.job
@options.replica
@options.project
def logs(
    name: str,
    follow: bool,
    since: datetime | None,
    tail: int | None,
    offset: int,
    attempt: int | None,
    timestamps: bool,
    job: int,
    replica: int | None,
    project: str | None,
) -> None:
    """Print what a run wrote, byte for byte. For a sweep, each line starts with its member's index."""
    client = options.connect(project)
    if (run := client.get(name)).HasField("sweep"):
        from moorage.cli.member_logs import MemberLogs, Selection

        for flag, is_given in (("--offset", offset), ("--attempt", attempt), ("--replica", replica is not None)):
            if is_given:
                raise InvalidArgument(f"{flag} is not for a sweep. Name one of its members, as `{run.name}.INDEX`.")
        MemberLogs(client, run, Selection(follow, job, since, tail, timestamps)).copy()
        return
    if replica is not None or run.HasField("deployment"):
        run = client.services.replica(run.id, replica)
    if not attempt and run.status in WAITING:
        say(*describe.headline(run))
    number = attempt or (describe.attempt_of(run).number if follow else _last_with_output(client, run, job))
    if follow:
        relay_warnings(client, run)
    while True:
        replies = client.read_logs(
            run.id, job=job, attempt=number, follow=follow, offset=offset, since=since, tail=tail
        )
        Printer(timestamps).copy(replies)
        if attempt or not follow or not client.has_next_attempt(run.id, number):
            return
        number, offset, tail = number + 1, 0, None
        announce_attempt(client, run.id, number)


def _last_with_output(client: Client, run: Run, job: int) -> int:
    """Between two times of a schedule, or after a preemption, the latest attempt is one that has not started."""
    latest = describe.attempt_of(run)
    for number in () if latest.HasField("placement") else range(latest.number - 1, 0, -1)[:LOOK_BACK]:
        if any(reply.end.size for reply in client.read_logs(run.id, job=job, attempt=number, tail=0)):
            say(f"Attempt {latest.number} has no output. This is that of attempt {number}.")
            return number
    return latest.number
