import asyncio
import os
import socket
import sys
from contextlib import aclosing, closing

import pytest

from moorage import AsyncClient
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.proxy.v1.tunnels_pb2 import Target
from moorage.errors import FailedPrecondition, InvalidArgument, NotFound, Unauthenticated, Unavailable
from moorage.sdk import outages
from moorage.sdk.async_tunnels import pieces_of
from tests.support import prices
from tests.support.installation import wait_for_file
from tests.support.sharing import on_sqlite_only
from tests.support.waiting import PATIENCE, free_port

SHOUTER = """
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
while True:
    with server.accept()[0] as link:
        link.sendall(link.makefile("rb").read().upper())
"""


@pytest.fixture
async def client(moorage):
    async with AsyncClient(moorage.address, moorage.token) as opened:
        yield opened


@pytest.fixture
def streams(client, monkeypatch):
    """gRPC's own calls behind the client's streams."""
    calls, stream = [], client._connection.stream

    def noting(resume):
        return stream(lambda: calls.append(resume()) or calls[-1])

    monkeypatch.setattr(client._connection, "stream", noting)
    return calls


async def gathered(stream):
    return [item async for item in stream]


@on_sqlite_only
async def test_runs_are_submitted_side_by_side_and_listed_by_pages(client, moorage):
    runs = await asyncio.gather(*(client.apply(RunSpec(commands=[f"echo {number}"])) for number in range(5)))
    outputs = await asyncio.gather(*(gathered(client.logs(run.name, follow=True)) for run in runs))
    assert [b"".join(pieces) for pieces in outputs] == [b"%d\n" % number for number in range(5)]
    assert {run.status for run in await asyncio.gather(*(client.wait(run.id) for run in runs))} == {RunStatus.done}
    listed = [run.id async for run in client.runs(page_size=2)]
    assert listed == [run.id for run in moorage.client.runs()]
    assert set(listed[:5]) == {run.id for run in runs}


@on_sqlite_only
async def test_each_part_answers_as_that_of_the_sync_client(client, moorage):
    other = moorage.client
    assert await client.accounts.me() == other.accounts.me()
    secret = await client.secrets.set("ASYNC", "a value")
    assert secret in await gathered(client.secrets)
    await client.secrets.delete("ASYNC")
    for part in ("fleets", "volumes", "gateways", "backends", "limits", "webhooks", "secrets", "users"):
        assert len(await gathered(getattr(client, part))) == len(list(getattr(other, part))), part
    assert await gathered(client.projects.members()) == list(other.projects.members())
    assert not (await client.queue.get()).entries
    run = await client.wait((await client.apply(RunSpec(commands=["true"]))).id)
    async with aclosing(client.ledger.events(follow=True)) as events:
        assert await anext(event async for event in events if run.id in str(event))
    assert set(await client.ledger.run_costs([run.id])) <= {run.id}
    own, whole = await client.metrics.scrape(), other.metrics.scrape(whole_server=True)
    assert 0 < own.count("# TYPE") < whole.count("# TYPE")


@on_sqlite_only
async def test_files_go_to_a_job_and_come_back(client, moorage, tmp_path):
    data = os.urandom(3 << 20)
    (tmp_path / "sent").write_bytes(data)
    run = await client.apply(moorage.task("mkdir out", "cp sent out/back", files=["sent:sent"]))
    assert (await client.wait(run.id)).status == RunStatus.done
    assert (await client.fetch(run.id, "out", tmp_path / "copy") / "back").read_bytes() == data
    with pytest.raises((NotFound, FailedPrecondition), match="absent"):
        await client.fetch(run.id, "absent", tmp_path)


@on_sqlite_only
async def test_a_tunnel_carries_both_directions(client, moorage):
    port = free_port()
    run = await client.apply(
        moorage.task(f"{sys.executable} {moorage.write('shout.py', SHOUTER)} {port}", ports=[port])
    )
    moorage.await_output(run, "listening")
    with closing(await client.tunnel(run.id, Target(port=port), [b"a" * 100_000] * 20)) as tunnel:
        assert b"".join(await gathered(tunnel)) == b"A" * 2_000_000

    near, far = socket.socketpair()
    with near:
        near.sendall(b"by a socket")
        near.shutdown(socket.SHUT_WR)
        await (await client.tunnel(run.id, Target(port=port), pieces_of(far))).pour_into(far)
        assert (near.recv(100), far.fileno()) == (b"BY A SOCKET", -1)

    with pytest.raises(Unavailable) as broken:
        await gathered(await client.tunnel(run.id, Target(port=port), (b"a" * (1 // n) for n in (1, 0))))
    assert isinstance(broken.value.__cause__, ZeroDivisionError)


@on_sqlite_only
async def test_cancelling_leaving_and_closing_each_end_the_call_and_not_the_run(client, moorage, streams):
    run = await client.apply(RunSpec(commands=["echo started", "sleep 600"]))

    async def reading():
        logs = client.logs(run.id, follow=True)
        assert await anext(logs) == b"started\n"
        task = asyncio.create_task(gathered(logs))
        await asyncio.sleep(0)
        return task

    (task := await reading()).cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    async with aclosing(client.logs(run.id, follow=True)) as logs:
        await anext(logs)
    assert [call.cancelled() for call in streams] == [True, True]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.wait(run.id), 0.1)
    with pytest.raises(TimeoutError, match="has not ended"):
        await client.wait(run.id, timeout=0.1)
    assert all(call.done() for call in streams)

    task = await reading()
    await client.close()
    for waiting in (task, client.get(run.id)):
        with pytest.raises(ValueError, match="closed"):
            await waiting
    assert moorage.status(run) == "running"


@on_sqlite_only
async def test_failures_are_those_of_the_sync_client(client, moorage, monkeypatch):
    with pytest.raises(NotFound):
        await gathered(client.logs("absent"))
    with pytest.raises(InvalidArgument) as refusal:
        await client.apply(RunSpec(commands=["true"], priority=101))
    assert refusal.value.violations[0].field == "spec.priority"
    monkeypatch.setattr(outages, "FIRST_CONTACT_PATIENCE", 0.1)
    for address, error in ((moorage.address, Unauthenticated), (f"127.0.0.1:{free_port()}", Unavailable)):
        async with AsyncClient(address, "made-up") as stranger:
            with pytest.raises(error):
                await gathered(stranger.runs())


@on_sqlite_only
def test_a_client_made_outside_any_loop_serves_one_after_another(moorage):
    client = AsyncClient(moorage.address, moorage.token)

    async def ask_and_close():
        async with client:
            return await client.accounts.me()

    assert asyncio.run(client.accounts.me()) == asyncio.run(ask_and_close())


async def test_streams_and_pages_go_on_across_a_restart(plain, tmp_path):
    plain.configure(catalog=str(prices.write_folder(tmp_path / "prices")))
    plain.up()
    async with AsyncClient(plain.address, plain.token) as client, asyncio.timeout(PATIENCE * 2):
        run = await client.apply(RunSpec(commands=["echo before", wait_for_file(tmp_path / "go"), "echo after"]))
        logs, offers = client.logs(run.id, follow=True), client.offers(page_size=2)
        first_piece, first_offer = await anext(logs), await anext(offers)
        rest = asyncio.gather(gathered(logs), client.wait(run.id))
        await asyncio.to_thread(plain.cli, "down")
        later_offers = asyncio.create_task(gathered(offers))
        (tmp_path / "go").touch()
        await asyncio.to_thread(plain.up)
        pieces, ended = await rest
        assert (b"".join([first_piece, *pieces]), ended.status) == (b"before\nafter\n", RunStatus.done)
        assert [first_offer, *await later_offers] == list(plain.client.offers())
        assert len(await later_offers) == 8
        assert await gathered(client.gpus()) == list(plain.client.gpus()) != []
