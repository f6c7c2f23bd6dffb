"""`metrics`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import click

from moorage.api.jobs.v1.runs_pb2 import Job, Run
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, ReplicaPhase
from moorage.api.metrics.v1.metrics_pb2 import JobMetrics
from moorage.cli import describe, options
from moorage.cli.output import Cell, Styled, print_json, print_table, printable, say
from moorage.errors import NotFound
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.sdk.services import refuse_sweep
from moorage.units import count_of, format_bytes, format_duration
from moorage.wire.bounds import MAX_POINTS

BARS = "▁▂▃▄▅▆▇█"
WIDTH = 30
MAX_JOBS = 16
LONGEST_POLL = 2.0

Values = Sequence[tuple[float, float]]
"""Each with its time in seconds."""


class _Job(NamedTuple):
    name: str
    run_id: str
    rank: int


@click.command()
@options.run_argument("name")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until the run has ended.")
@click.option(
    "--since", metavar="WHEN", callback=options.moment, help="Start at a time, or a duration ago such as 10m."
)
@options.until
@click.option("--job", type=click.IntRange(0, 999), metavar="RANK", help="One node.  [default: all]")
@click.option("--replica", type=click.IntRange(0), metavar="N", help="One of a service's.  [default: all live ones]")
@options.attempt
@options.as_json
@options.project
def metrics(
    name: str,
    watch: bool,
    since: datetime | None,
    until: datetime | None,
    job: int | None,
    replica: int | None,
    attempt: int | None,
    as_json: bool,
    project: str | None,
) -> None:
    """Show what a run uses or has used of processors, memory and each GPU."""
    options.check_span(since, until)
    client = options.connect(project)
    run_id, shown = client.services.replica(name, replica).id if replica is not None else client.get(name).id, None
    while True:
        run = client.get(run_id)
        jobs = _jobs_of(client, run, job)
        replies = [
            client.metrics.get(
                each.run_id, job=each.rank, attempt=attempt or 0, since=since, until=until, limit=MAX_POINTS
            )
            for each in (jobs if as_json else jobs[:MAX_JOBS])
        ]
        if replies != shown:
            if as_json:
                for reply in replies:
                    print_json(reply)
            else:
                if watch:
                    click.clear() if sys.stdout.isatty() else click.echo()
                _show(run, jobs, replies, is_narrowed=bool(since or until))
        if not watch or run.status in FINAL_STATUSES:
            return
        shown = replies
        time.sleep(
            min(replies[0].interval.ToTimedelta().total_seconds() / 2, LONGEST_POLL) if replies else LONGEST_POLL
        )


def _jobs_of(client: Client, run: Run, rank: int | None) -> list[_Job]:
    """A service has those of its live replicas, or else of all that it remembers."""
    refuse_sweep(run)
    replicas = run.deployment.replicas
    replica_ids, own = {replica.number: replica.id for replica in replicas}, list(run.jobs)
    if replicas and all(replica.phase == ReplicaPhase.ended for replica in replicas):
        own = [each for replica in replicas for each in client.get(replica.id).jobs]

    def name_of(job: Job) -> str:
        return run.name + f", job {job.job_num}" * (len(own) > 1) if run.HasField("member") else job.name

    jobs = [_Job(name_of(each), replica_ids.get(each.replica_num, run.id), each.job_num) for each in own]
    if rank is not None and jobs and not (jobs := [each for each in jobs if each.rank == rank]):
        raise NotFound(f"The run `{run.name}` has no job {rank}. They are counted from 0.")
    return jobs


def _show(run: Run, jobs: Sequence[_Job], replies: Sequence[JobMetrics], *, is_narrowed: bool) -> None:
    if not jobs:
        say(f"`{run.name}` has had no replica yet.")
    for index, (job, reply) in enumerate(zip(jobs, replies, strict=False)):
        heading = f"{job.name}  {AttemptStatus.Enum.Name(reply.status)}" + f", attempt {reply.attempt}" * (
            reply.attempt > 1
        )
        click.secho("\n" * bool(index) + printable(heading), bold=True, nl=not reply.points)
        if not reply.points:
            click.echo(_why_empty(reply, is_narrowed))
            continue
        first, last = (describe.local_time(reply.points[at].time) for at in (0, -1))
        click.echo(f"  {first} to {last.removeprefix(first.split()[0]).lstrip()}")
        print_table(_rows(reply), ("", "", "LAST", "MEAN", "PEAK", "OF"))
        if reply.gpus_left_out:
            say(f"{reply.gpus_left_out}, so its GPUs are left out. `--since` picks another time.", "yellow")
    if len(jobs) > len(replies):
        say(f"\nIt has {count_of(len(jobs) - len(replies), 'more job')}. `--job` and `--replica` pick one.")


def _why_empty(reply: JobMetrics, is_narrowed: bool) -> str:
    interval = format_duration(reply.interval.ToTimedelta())
    if reply.status < AttemptStatus.running:
        return "No samples: it has not started." + f" `--attempt {reply.attempt - 1}` has the last." * (
            reply.attempt > 1
        )
    if is_narrowed:
        return "No samples in that time."
    if reply.status <= AttemptStatus.terminating:
        return f"No samples yet. Its host takes one every {interval}."
    return f"No samples. A job that ends within {interval} may have none, and old ones are dropped."


def _rows(reply: JobMetrics) -> Iterator[list[Cell]]:
    points = {point.time.ToNanoseconds() / 1e9: point for point in reply.points}
    span = min(points), max(points)

    def row(name: str, values: Values, most: float, show: Callable[[float], str], of: str) -> list[Cell]:
        if not values:
            return [name, "", "unknown"]
        amounts = [value for _, value in values]
        line = sparkline(values, span, min(WIDTH, len(points)), max(most, *amounts))
        return [name, Styled(line, "cyan"), show(amounts[-1]), show(_mean(values)), show(max(amounts)), of]

    cpu = [(at, point.cpu_usage_percent) for at, point in points.items() if point.HasField("cpu_usage_percent")]
    yield row("CPU", cpu, reply.cpus * 100, _percent, f"{_percent(reply.cpus * 100)} ({count_of(reply.cpus, 'core')})")
    memory = [(at, point.memory_working_set_bytes) for at, point in points.items()]
    yield row("Memory", memory, reply.memory_total_bytes, format_bytes, format_bytes(reply.memory_total_bytes))
    for index, last in enumerate(reply.points[-1].gpus):
        gpus = {at: point.gpus[index] for at, point in points.items()}
        use = [(at, gpu.util_percent) for at, gpu in gpus.items() if gpu.HasField("util_percent")]
        yield row(f"GPU {last.number}", use, 100, _percent, reply.gpu_name)
        memory = [(at, gpu.memory_usage_bytes) for at, gpu in gpus.items()]
        yield row("  memory", memory, last.memory_total_bytes, format_bytes, format_bytes(last.memory_total_bytes))


def sparkline(values: Values, span: tuple[float, float], width: int, most: float) -> str:
    """Each character is an equal part of the time. One without a sample is blank, unless its neighbours have one."""
    cells: list[list[float]] = [[] for _ in range(width)]
    for at, value in values:
        cells[round((at - span[0]) / (span[1] - span[0] or 1) * (width - 1))].append(value)
    filled = [
        cell or (cells[index - 1] if index and any(cells[index + 1 : index + 2]) else [])
        for index, cell in enumerate(cells)
    ]
    return "".join(BARS[round(max(0, fmean(cell)) / (most or 1) * (len(BARS) - 1))] if cell else " " for cell in filled)


def _mean(values: Values) -> float:
    """An old point stands for a longer time than a new one."""
    weights = [later - earlier for (earlier, _), (later, _) in pairwise(values)]
    return fmean([value for _, value in values], [weights[0], *weights]) if weights else values[0][1]


def _percent(value: float) -> str:
    return f"{value:.0f}%"
