"""The list of runs, and the queue."""

from collections.abc import Sequence
from contextlib import suppress

import grpc
from aiohttp import web

from moorage.api.jobs.v1.queue_pb2 import ListQueueRequest
from moorage.api.jobs.v1.runs_pb2 import ListRunsRequest, Run
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.ledger.v1.costs_pb2 import CostKey, CostLine, GetCostReportRequest
from moorage.api.ledger.v1.costs_pb2_grpc import CostServiceStub
from moorage.sdk.client import WAITING
from moorage.sdk.connection import GLANCE_TIMEOUT
from moorage_console.visit import Visit, page

PAGE_SIZE = 25
TYPES = ("task", "service", "dev-environment")
STATUSES = {
    "active": (*WAITING, RunStatus.provisioning, RunStatus.running, RunStatus.terminating),
    "waiting": WAITING,
    "done": (RunStatus.done,),
    "failed": (RunStatus.failed,),
    "terminated": (RunStatus.terminated,),
}


async def list_runs(visit: Visit) -> web.Response:
    request = ListRunsRequest(
        project=visit.project,
        statuses=STATUSES.get(status := visit.choice("status", STATUSES), ()),
        active_only=status in ("active", "waiting"),
        user=visit.text("user"),
        name_contains=visit.text("name"),
        type=visit.choice("type", TYPES),
        page_size=PAGE_SIZE,
        page_token=visit.text("page"),
    )
    found = await visit.api.runs.ListRuns(request)
    costs = await costs_of(visit, found.runs)
    return await visit.show("runs.html", found=found, costs=costs, statuses=STATUSES, types=TYPES)


async def costs_of(visit: Visit, runs: Sequence[Run]) -> dict[str, CostLine]:
    """Runs are shown without them while the ledger is down."""
    request = GetCostReportRequest(project=visit.project, run_ids=[run.id for run in runs])
    request.group_by.append(CostKey.COST_KEY_RUN)
    with suppress(grpc.RpcError):
        if runs:
            report = await CostServiceStub(visit.api.channel).GetCostReport(request, timeout=GLANCE_TIMEOUT)
            return {line.run_id: line for line in report.lines}
    return {}


async def queue(visit: Visit) -> web.Response:
    request = ListQueueRequest(project=visit.project, page_size=2 * PAGE_SIZE, page_token=visit.text("page"))
    return await visit.show("queue.html", found=await visit.api.queue.ListQueue(request))


routes = [*page("runs", list_runs), *page("queue", queue)]
