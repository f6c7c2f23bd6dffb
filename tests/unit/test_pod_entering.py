"""Against an API server on loopback whose pod has just lost its container."""

import asyncio
import gc
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from kubernetes.client import Configuration

from moorage_agent.pods.cluster import Cluster, ClusterError
from moorage_agent.pods.entering import OUTCOME, Entrance


async def refuse(request):
    channels = web.WebSocketResponse(protocols=["v5.channel.k8s.io"])
    await channels.prepare(request)
    await channels.send_bytes(bytes([OUTCOME]) + json.dumps({"message": "container not found"}).encode())
    await channels.close()
    return channels


@pytest.fixture
async def entrance():
    app = web.Application()
    app.router.add_get("/{path:.*}", refuse)
    async with Server(app) as server:
        cluster = Cluster(SimpleNamespace(configuration=Configuration(str(server.make_url(""))), namespace="jobs"))
        yield Entrance(cluster, "pod")
        await cluster.close()


async def test_a_question_that_is_called_off_at_any_turn_ends_so_and_leaves_no_error_behind(entrance):
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))
    with pytest.raises(ClusterError, match="container not found"):
        await entrance.ask("true")
    for turns in range(60):
        asking = asyncio.create_task(entrance.ask("true"))
        for _ in range(turns):
            await asyncio.to_thread(int)  # and not sleep(0), which would starve the thread that fetches the token
        is_called_off = asking.cancel()
        await asyncio.gather(asking, return_exceptions=True)
        assert asking.cancelled() == is_called_off
    gc.collect()
    assert not reports
