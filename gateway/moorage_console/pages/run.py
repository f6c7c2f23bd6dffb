"""One run's page, and its charts."""

from datetime import UTC, datetime, timedelta

from aiohttp import web

from moorage.api.jobs.v1.queue_pb2 import ListMembersRequest
from moorage.api.jobs.v1.runs_pb2 import ExplainRunRequest, GetRunRequest, Run, StopRunRequest
from moorage.api.jobs.v1.states_pb2 import AttemptStatus
from moorage.api.metrics.v1.metrics_pb2 import GetJobMetricsRequest
from moorage.api.metrics.v1.metrics_pb2_grpc import MetricServiceStub
from moorage.errors import NotFound
from moorage.sdk.client import FINAL_STATUSES
from moorage.wire.bounds import MAX_POINTS
from moorage.wire.replicas import default_replica
from moorage_console import charts, timeline
from moorage_console.pages.runs import PAGE_SIZE, costs_of
from moorage_console.visit import Visit, page

SPANS = {"10m": timedelta(minutes=10), "1h": timedelta(hours=1), "6h": timedelta(hours=6)}
# Reading a point takes time, so a chart with many is refreshed less often.
POINTS_A_SECOND = 100


async def show(visit: Visit) -> web.Response:
    why = await visit.api.runs.ExplainRun(ExplainRunRequest(project=visit.project, name=visit.name))
    run, members = why.run, None
    if run.HasField("sweep"):
        members = await visit.api.queue.ListMembers(
            ListMembersRequest(project=visit.project, name=run.id, page_size=PAGE_SIZE, page_token=visit.text("page"))
        )
    source, rank = await _source_of(visit, run), visit.number("job")
    if source and rank >= len(source.jobs):
        raise NotFound(f"`{run.name}` has no node {rank}.")
    latest = source.jobs[rank].attempt.number if source else 0
    if visit.number("attempt") > latest:
        raise NotFound(f"`{run.name}` has no attempt {visit.number('attempt')}.")
    return await visit.show(
        "run.html",
        run=run,
        why=why,
        has_ended=run.status in FINAL_STATUSES,
        phases=timeline.phases_of(why.history, datetime.now(UTC)),
        cost=(await costs_of(visit, [run])).get(run.id),
        members=members,
        source=source,
        rank=rank,
        attempt=visit.number("attempt") or latest,
        latest=latest,
        span=visit.choice("span", SPANS),
        spans=SPANS,
    )


async def _source_of(visit: Visit, run: Run) -> Run | None:
    """Whose logs and charts are shown: its own, or those of a service's chosen or oldest live replica."""
    if not (replicas := run.deployment.replicas):
        return run if run.jobs else None
    chosen = (each for each in replicas if str(each.number) == visit.text("replica"))
    replica = next(chosen, None) or default_replica(replicas, lambda each: each.phase)
    found: Run = await visit.api.runs.GetRun(GetRunRequest(project=visit.project, name=replica.id))
    return found


async def stop(visit: Visit) -> None:
    """By the id in the form, since the name in the address may have passed to a later run."""
    request = StopRunRequest(project=visit.project, name=visit.field("id"), abort=bool(visit.field("abort")))
    await visit.api.runs.StopRun(request)


async def show_charts(visit: Visit) -> web.Response:
    request = GetJobMetricsRequest(
        project=visit.project, run=visit.name, job=visit.number("job"), attempt=visit.number("attempt"), limit=1
    )
    read = MetricServiceStub(visit.api.channel).GetJobMetrics
    if span := SPANS.get(visit.choice("span", SPANS)):
        for last in (await read(request)).points:  # so that a span also means something once the run has ended
            request.start_time.FromDatetime(last.time.ToDatetime() - span)
    request.limit = MAX_POINTS
    metrics = await read(request)
    pause = max(1, metrics.interval.seconds if metrics.points else 2, len(metrics.points) // POINTS_A_SECOND)
    is_over = metrics.status > AttemptStatus.terminating
    drawn = list(charts.of_job(metrics))
    return await visit.show("job_charts.html", metrics=metrics, charts=drawn, every=0 if is_over else pause)


routes = [*page("runs/{name}", show, stop=stop), *page("runs/{name}/charts", show_charts)]
