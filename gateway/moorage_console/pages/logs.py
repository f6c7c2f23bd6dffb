"""A job's output: as a stream for static/log.js, and as a file."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import grpc
from aiohttp import web
from google.protobuf.json_format import MessageToDict

from moorage.api.logs.v1.logs_pb2 import ReadLogsRequest, ReadLogsResponse
from moorage.api.logs.v1.logs_pb2_grpc import LogServiceStub
from moorage_console.visit import Visit, route

LINES_AT_FIRST = 5000
MAX_OFFSET = (1 << 63) - 1


async def follow(visit: Visit) -> web.StreamResponse:
    """A line of JSON for each reply. With `offset` it resumes."""

    def as_line(reply: ReadLogsResponse) -> bytes:
        if reply.HasField("chunk"):
            reply.chunk.ClearField("marks")
        return json.dumps(MessageToDict(reply)).encode() + b"\n"

    start = {"offset": visit.number("offset", MAX_OFFSET)} if visit.text("offset") else {"tail": LINES_AT_FIRST}
    return await _pour(visit, {"Content-Type": "application/x-ndjson"}, as_line, follow=True, **start)


async def download(visit: Visit) -> web.StreamResponse:
    headers = {"Content-Type": "application/octet-stream", "Content-Disposition": "attachment"}
    return await _pour(visit, headers, lambda reply: reply.chunk.data)


async def _pour(
    visit: Visit, headers: Mapping[str, str], encode: Callable[[ReadLogsResponse], bytes], **extent: Any
) -> web.StreamResponse:
    request = ReadLogsRequest(
        project=visit.project, run=visit.name, job=visit.number("job"), attempt=visit.number("attempt"), **extent
    )
    response, call = web.StreamResponse(headers=headers), LogServiceStub(visit.api.channel).ReadLogs(request)
    try:
        with suppress(ConnectionError):
            async for reply in call:
                await response.prepare(visit.request)
                await response.write(encode(reply))
    except grpc.RpcError:
        if not response.prepared:
            raise
        if visit.request.transport:  # or a part would look like the whole
            visit.request.transport.close()
    finally:
        call.cancel()
    return response


routes = [route("GET", "runs/{name}/log", follow), route("GET", "runs/{name}/output.log", download)]
