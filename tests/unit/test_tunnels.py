import asyncio
from types import SimpleNamespace

import grpc
import pytest

from moorage.api.proxy.v1.agent_pb2 import AnswerDialRequest, Dial
from moorage.api.proxy.v1.tunnels_pb2 import Frame
from moorage_agent.reach.tunnels import Tunnels, _Line
from moorage_chassis.rpc.passing import replayed
from moorage_proxy.switchboard import _frames_of


async def test_bytes_that_a_caller_sends_before_the_job_has_accepted_are_not_lost():
    from_caller, answer = asyncio.Queue(), bytearray()

    async def shout(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    async def to_caller(message):
        answer.extend(message.frame.data)
        if message.frame.end:
            from_caller.put_nowait(grpc.aio.EOF)

    from_caller.put_nowait(Frame(data=b"early", end=True))
    async with (
        await asyncio.start_server(shout, "127.0.0.1") as job,
        grpc.aio.insecure_channel("127.0.0.1:9") as unused,
    ):
        attempt = SimpleNamespace(
            ended=asyncio.Event(), connect=lambda port: asyncio.open_connection("127.0.0.1", port)
        )
        line = _Line(SimpleNamespace(read=from_caller.get, write=to_caller))
        dial = Dial(target={"port": job.sockets[0].getsockname()[1]})
        await asyncio.wait_for(Tunnels(unused, {}, None)._serve(line, dial, attempt), 30)
    assert answer == b"EARLY"


@pytest.mark.parametrize("ending", [grpc.aio.UsageError, grpc.aio.AbortError])
async def test_a_hosts_call_that_is_over_ends_its_tunnel_without_an_error(ending):
    async def requests(first):
        yield first
        raise ending

    answer = AnswerDialRequest(frame=Frame(data=b"last"))
    assert [frame.data async for frame in _frames_of(requests(answer))] == [b"last"]
    assert [raw async for raw in replayed(b"first", requests(b"last"))] == [b"first", b"last"]
