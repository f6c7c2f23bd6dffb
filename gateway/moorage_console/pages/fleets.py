"""Fleets with their hosts and GPUs, and volumes."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from moorage.api.instances.v1.fleets_pb2 import Gpu, Instance, ListFleetsRequest, ListInstancesRequest
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.runs_pb2 import ListRunsRequest, Run
from moorage.api.volumes.v1.volumes_pb2 import ListVolumesRequest
from moorage.api.volumes.v1.volumes_pb2_grpc import VolumeServiceStub
from moorage_console.api import every
from moorage_console.visit import Visit, page

HOSTS_A_PAGE = 50


class Slot(NamedTuple):
    gpu: Gpu
    state: str
    owner: Run | None


class Host(NamedTuple):
    instance: Instance
    slots: list[Slot]
    runs: list[Run]
    blocks_in_use: int


async def fleets(visit: Visit) -> web.Response:
    api, project = visit.api, visit.project
    found, instances, placed = await asyncio.gather(
        every(api.fleets.ListFleets, ListFleetsRequest(project=project), "fleets"),
        every(api.fleets.ListInstances, ListInstancesRequest(project=project), "instances"),
        every(api.runs.ListRuns, ListRunsRequest(project=project, active_only=True, placed_only=True), "runs"),
    )
    owners = {job.attempt.id: run for run in placed for job in run.jobs}
    hosts, start = [_host(each, owners) for each in instances], visit.number("page")
    return await visit.show(
        "fleets.html",
        fleets=found,
        sizes=Counter(each.fleet for each in instances),
        hosts=hosts[start : start + HOSTS_A_PAGE],
        next_page=start + HOSTS_A_PAGE if start + HOSTS_A_PAGE < len(hosts) else "",
        gpus=Counter(slot.state for host in hosts for slot in host.slots),
        price=sum(each.price for each in instances),
    )


def _host(instance: Instance, owners: Mapping[str, Run]) -> Host:
    holders = {gpu_id: each.attempt_id for each in instance.allocations for gpu_id in each.gpu_ids}
    takes_jobs = instance.status in (InstanceStatus.idle, InstanceStatus.busy) and instance.contact == Contact.reachable
    unheld = "free" if takes_jobs and not instance.drained else "unavailable"
    slots = [
        Slot(gpu, "faulty" if gpu.problem else "busy" if gpu.id in holders else unheld, owners.get(holder))
        for gpu in instance.hardware.gpus
        for holder in [holders.get(gpu.id, "")]
    ]
    runs = [owners[each.attempt_id] for each in instance.allocations if each.attempt_id in owners and not each.gpu_ids]
    return Host(instance, slots, runs, sum(len(each.blocks) for each in instance.allocations))


async def volumes(visit: Visit) -> web.Response:
    request = ListVolumesRequest(project=visit.project, page_token=visit.text("page"))
    return await visit.show("volumes.html", found=await VolumeServiceStub(visit.api.channel).ListVolumes(request))


routes = [*page("fleets", fleets), *page("volumes", volumes)]
