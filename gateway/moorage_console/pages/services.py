"""Live services, and each one's traffic."""

import asyncio
from contextlib import suppress

import grpc
from aiohttp import web

from moorage.api.jobs.v1.runs_pb2 import GetRunRequest, ListRunsRequest, Run
from moorage.api.proxy.v1.traffic_pb2 import GetTrafficRequest, Traffic
from moorage.api.proxy.v1.traffic_pb2_grpc import TrafficServiceStub
from moorage.sdk.connection import GLANCE_TIMEOUT
from moorage_console import charts
from moorage_console.pages.run import stop
from moorage_console.pages.runs import PAGE_SIZE
from moorage_console.rendering import path_in
from moorage_console.visit import Visit, page, see_other


async def services(visit: Visit) -> web.Response:
    request = ListRunsRequest(
        project=visit.project, active_only=True, type="service", page_size=PAGE_SIZE, page_token=visit.text("page")
    )
    found = await visit.api.runs.ListRuns(request)
    traffic = await asyncio.gather(*(_traffic(visit, run, history=False) for run in found.runs))
    return await visit.show("services.html", found=found, rows=list(zip(found.runs, traffic, strict=True)))


async def service(visit: Visit) -> web.Response:
    run = await visit.api.runs.GetRun(GetRunRequest(project=visit.project, name=visit.name))
    if run.HasField("finish_time") or not run.HasField("deployment"):
        return see_other(path_in(visit.project, "runs", run.id))
    traffic = await _traffic(visit, run, history=True)
    drawn = list(charts.of_traffic(traffic.history)) if traffic.history else []
    return await visit.show("service.html", run=run, traffic=traffic, charts=drawn)


async def _traffic(visit: Visit, run: Run, *, history: bool) -> Traffic:
    request = GetTrafficRequest(project=visit.project, name=run.id, history=history)
    with suppress(grpc.RpcError):
        found: Traffic = await TrafficServiceStub(visit.api.channel).GetTraffic(request, timeout=GLANCE_TIMEOUT)
        return found
    return Traffic(problem="Its traffic is not known just now")


routes = [*page("services", services), *page("services/{name}", service, stop=stop)]
